#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "transfer/rpc/messages.h"

namespace sluice::worker {

// The receipts that wait for the next connection. Held lists the same objects, but does not say who
// sent them. Each object is kept once for each origin, however often a solo drain offers it.
class ReceiptBacklog {
 public:
  void add(control::Stored receipt) {
    std::erase_if(receipt.objects, [&](const ObjectInfo& object) {
      return !known_.emplace(receipt.origin.id, object.version).second;
    });
    if (!receipt.objects.empty()) receipts_.push_back(std::move(receipt));
  }

  void remove(std::uint64_t version) {
    for (control::Stored& receipt : receipts_) {
      std::erase_if(receipt.objects,
                    [&](const ObjectInfo& object) { return object.version == version; });
      known_.erase({receipt.origin.id, version});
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
  // The origin and the version of each object in `receipts_`.
  std::set<std::pair<CommandId, std::uint64_t>> known_;
};

}  // namespace sluice::worker
