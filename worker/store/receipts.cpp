#include "worker/store/receipts.h"

#include <utility>

namespace sluice::worker {
namespace {

bool has_space_for(const Report& report, transfer::Origin origin) {
  const auto* receipt = std::get_if<control::Stored>(&report);
  return receipt != nullptr && receipt->origin.kind == origin.kind &&
         receipt->origin.id == origin.id && receipt->objects.size() < control::kPageObjects;
}

}  // namespace

void add_receipt(std::vector<Report>& reports, ObjectInfo object, transfer::Origin origin) {
  if (reports.empty() || !has_space_for(reports.back(), origin)) {
    reports.emplace_back(control::Stored{origin});
  }
  std::get<control::Stored>(reports.back()).objects.push_back(std::move(object));
}

Receipts::Receipts(Store& store, std::function<void()> on_receipt)
    : store_(store), on_receipt_(std::move(on_receipt)) {}

std::optional<transfer::Slot> Receipts::reserve(const ObjectInfo& object, transfer::Origin origin) {
  return store_.reserve(object, origin);
}

void Receipts::commit(std::vector<transfer::Slot> slots, transfer::Origin origin) {
  {
    const std::lock_guard lock(mutex_);
    for (ObjectInfo& kept : store_.keep(std::move(slots))) {
      add_receipt(receipts_, std::move(kept), origin);
    }
  }
  on_receipt_();
}

std::vector<Report> Receipts::take_receipts() {
  const std::lock_guard lock(mutex_);
  return std::exchange(receipts_, {});
}

}  // namespace sluice::worker
