#include "worker/intake.h"

#include <utility>

namespace sluice::worker {
namespace {

bool has_space_for(const control::Stored& receipt, transfer::Origin origin) {
  return receipt.origin.kind == origin.kind && receipt.origin.id == origin.id &&
         receipt.objects.size() < control::kPageObjects;
}

}  // namespace

Intake::Intake(Store& store, std::function<void()> on_receipt)
    : store_(store), on_receipt_(std::move(on_receipt)) {}

std::optional<transfer::Slot> Intake::reserve(const ObjectInfo& object, transfer::Origin origin) {
  return store_.reserve(object, origin);
}

void Intake::commit(std::vector<transfer::Slot> slots, transfer::Origin origin) {
  {
    const std::lock_guard lock(mutex_);
    for (const transfer::Slot& slot : slots) {
      if (receipts_.empty() || !has_space_for(receipts_.back(), origin)) {
        receipts_.push_back({origin});
      }
      receipts_.back().objects.push_back({slot.info.key, slot.info.version});
    }
    store_.commit(std::move(slots), origin);
  }
  on_receipt_();
}

std::vector<control::Stored> Intake::take_receipts() {
  const std::lock_guard lock(mutex_);
  return std::exchange(receipts_, {});
}

}  // namespace sluice::worker
