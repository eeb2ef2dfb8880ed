#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "transfer/data/objects.h"
#include "transfer/rpc/messages.h"

namespace sluice::worker {

// A leaver refuses what peers send by themselves. If it did not, two leavers could each take the
// other's copy for a safe one. Thread-safe.
class Door final : public transfer::ObjectSink {
 public:
  explicit Door(transfer::ObjectSink& inside) : inside_(inside) {}

  void set_leaving(bool leaving) { leaving_ = leaving; }

  [[nodiscard]] std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                                      transfer::Origin origin) override {
    if (leaving_ && control::solo_sender(origin)) return std::nullopt;
    return inside_.reserve(object, origin);
  }

  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override {
    inside_.commit(std::move(slots), origin);
  }

 private:
  transfer::ObjectSink& inside_;
  std::atomic<bool> leaving_ = false;
};

}  // namespace sluice::worker
