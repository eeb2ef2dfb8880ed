#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/logger.h"
#include "transfer/data/objects.h"

namespace sluice::parking {

// A parking worker's objects, in a folder. Thread-safe. Its payloads and slots may outlive it.
class DiskStore final : public transfer::ObjectSource, public transfer::ObjectSink {
 public:
  // Called with no lock held, on any thread.
  struct Listener {
    // The objects are on the disk, and can be opened. Those that were here already count too.
    std::function<void(std::vector<ObjectInfo>, transfer::Origin)> on_stored;
    // The object failed its check, and is gone.
    std::function<void(ObjectRef)> on_damaged;
  };

  // Finds what the folder holds. Held and incoming payloads together never grow past `limit`.
  // Throws Error if the folder cannot be used.
  DiskStore(const std::string& folder, std::uint64_t limit, Listener listener, Logger log);
  ~DiskStore() override;

  // Checks the object first. A large one is checked in the background, and is not found until
  // that has ended.
  [[nodiscard]] std::optional<transfer::Payload> open(const ObjectRef& object) override;
  [[nodiscard]] transfer::Absence explain(const ObjectRef& object) override;
  [[nodiscard]] std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                                      transfer::Origin origin) override;
  // Returns at once. All that arrives during one sync of the disk shares the next.
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override;

  void erase(const ObjectRef& object);
  // Calls `then` once every earlier commit and erasure is on the disk, and has been reported.
  void flush(std::function<void()> then);

  [[nodiscard]] std::vector<ObjectInfo> list() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::parking
