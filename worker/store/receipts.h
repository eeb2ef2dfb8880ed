#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "transfer/rpc/messages.h"
#include "worker/store/memory/store.h"

namespace sluice::worker {

// What a storage tells the coordinator. Their order matters.
using Report = std::variant<control::Stored, control::StoreChanged, control::Unreadable,
                            control::SendBusy, control::SendFailed>;

// Gathers objects of one origin into pages.
void add_receipt(std::vector<Report>& reports, ObjectInfo object, transfer::Origin origin);

// Commits objects to the store, and keeps a receipt of each for the coordinator. Thread-safe.
class Receipts final : public transfer::ObjectSink {
 public:
  // `on_receipt` is called, on the committing thread, when there is something to take.
  Receipts(Store& store, std::function<void()> on_receipt);

  [[nodiscard]] std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                                      transfer::Origin origin) override;
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override;

  // Covers every object that the store has had so far, so no receipt trails a later erasure's
  // confirmation.
  [[nodiscard]] std::vector<Report> take_receipts();

 private:
  Store& store_;
  std::function<void()> on_receipt_;
  std::mutex mutex_;
  std::vector<Report> receipts_;
};

}  // namespace sluice::worker
