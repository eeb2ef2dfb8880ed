#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice {

struct PutOptions {
  // Where to store the object. If empty, on the least loaded worker that is not leaving.
  std::string worker;
  std::optional<Duration> recompute;
  // With 2, `put` returns once two machines hold the object, and the fleet keeps it on two.
  std::uint32_t copies = 1;
};

struct ListedObject {
  ObjectInfo object;
  // The names of the workers that hold it; those that stay come first.
  std::vector<std::string> workers;
};

// A connection to a fleet. Every call blocks for a bounded time, and throws Error when it fails.
// Not thread-safe: use one for each thread.
class Client {
 public:
  explicit Client(const Endpoint& coordinator, const Security& security = {});
  ~Client();
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;

  // Stores a newer version of `key`. After Errc::no_room, the older one is still there.
  void put(const std::string& key, std::span<const std::byte> bytes,
           const PutOptions& options = {});

  // Reads the newest version, following it if it moves. Errc::not_found if there is none.
  [[nodiscard]] std::vector<std::byte> get(const std::string& key);

  // Returns whether the key existed.
  bool remove(const std::string& key);

  // Every object, ordered by key.
  [[nodiscard]] std::vector<ListedObject> list();

  // Retires the workers together, and returns their drains' ids in the same order. Without
  // `within` they start at once and wait for room as long as it takes. If one name is unknown,
  // none is retired.
  std::vector<std::uint64_t> drain(const std::vector<std::string>& workers,
                                   std::optional<Duration> within = {});

  // Withdraws a `drain`. Errc::refused if the worker has another notice, or none.
  void cancel(const std::string& worker);

  // Says that something else is launching `count` workers, due `in` from now.
  void expect(std::uint32_t count, Duration in);

  // The fleet's target is the larger of these two, within its min and max, and each returns it.
  // `tasks` counts all that run or wait. Errc::refused if the coordinator has no provider.
  std::uint32_t scale(std::uint32_t machines);
  std::uint32_t demand(std::uint32_t tasks, std::uint32_t tasks_per_machine = 1);

  // Explains, for a person, the state of one worker or machine, or of the whole fleet.
  [[nodiscard]] std::string why(const std::string& name = {});

  [[nodiscard]] Status status();

  // One drain's report, with all of its lost keys.
  [[nodiscard]] DrainReport report(std::uint64_t drain_id);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
