#include "worker/store/receipts.h"

#include <utility>

namespace sluice::worker {
namespace {

bool has_space_for(const control::Stored& receipt, transfer::Origin origin) {
  return receipt.origin.kind == origin.kind && receipt.origin.id == origin.id &&
         receipt.objects.size() < control::kPageObjects;
}

}  // namespace

void add_receipt(std::vector<control::Stored>& receipts, const ObjectInfo& object,
                 transfer::Origin origin) {
  if (receipts.empty() || !has_space_for(receipts.back(), origin)) receipts.push_back({origin});
  receipts.back().objects.push_back(object);
}

Receipts::Receipts(Store& store, std::function<void()> on_receipt)
    : store_(store), on_receipt_(std::move(on_receipt)) {}

std::optional<transfer::Slot> Receipts::reserve(const ObjectInfo& object, transfer::Origin origin) {
  return store_.reserve(object, origin);
}

void Receipts::commit(std::vector<transfer::Slot> slots, transfer::Origin origin) {
  {
    const std::lock_guard lock(mutex_);
    for (const ObjectInfo& kept : store_.keep(std::move(slots))) {
      add_receipt(receipts_, kept, origin);
    }
  }
  on_receipt_();
}

std::vector<control::Stored> Receipts::take_receipts() {
  const std::lock_guard lock(mutex_);
  return std::exchange(receipts_, {});
}

}  // namespace sluice::worker
