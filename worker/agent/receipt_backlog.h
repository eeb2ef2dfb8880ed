#pragma once

#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "transfer/rpc/messages.h"

namespace sluice::worker {

// The receipts that wait for the next connection. Held lists the same objects, but does not say who
// sent them. Each object is kept once for each origin, however often a solo drain offers it.
class ReceiptBacklog {
 public:
  void add(control::Stored receipt) {
    auto& known = known_[receipt.origin.id];
    std::erase_if(receipt.objects,
                  [&](const ObjectInfo& object) { return !known.insert(ref_of(object)).second; });
    if (!receipt.objects.empty()) receipts_.push_back(std::move(receipt));
  }

  void remove(const ObjectRef& gone) {
    for (control::Stored& receipt : receipts_) {
      std::erase_if(receipt.objects, [&](const ObjectInfo& object) {
        return object.version == gone.version && object.key == gone.key;
      });
      known_[receipt.origin.id].erase(gone);
    }
    std::erase_if(receipts_,
                  [](const control::Stored& receipt) { return receipt.objects.empty(); });
  }

  [[nodiscard]] std::vector<control::Stored> take() {
    known_.clear();
    return std::exchange(receipts_, {});
  }

 private:
  std::vector<control::Stored> receipts_;
  // The objects in `receipts_`, by their origin.
  std::map<CommandId, std::unordered_set<ObjectRef>> known_;
};

}  // namespace sluice::worker
