#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "sluice/client.h"
#include "transfer/data/engine.h"
#include "transfer/net/deadline.h"

namespace sluice::control {

// Carries objects from a client's memory to a worker.
class BlockingTransfer final : private transfer::ObjectSource, private transfer::ObjectSink {
 public:
  explicit BlockingTransfer(Security security) : security_(std::move(security)) {}

  // Sends the items without a copy, with versions that count up from `version`. Nothing reads them
  // after it returns. Throws Error unless all have arrived.
  void deliver(const Endpoint& worker, std::uint64_t version, std::span<const PutItem> items,
               const PutOptions& options = {}, const transfer::Deadline& deadline = {},
               const transfer::OnChunk& on_chunk = {});

 private:
  struct Outgoing {
    std::uint64_t version = 0;
    std::span<const PutItem> items;
    PutOptions options;
    std::shared_ptr<const void> owner;
  };

  std::optional<transfer::Payload> open(const ObjectRef& object) override;
  // The engine does not listen, so nothing arrives.
  std::optional<transfer::Slot> reserve(const ObjectInfo& /*object*/,
                                        transfer::Origin /*origin*/) override {
    return {};
  }
  void commit(std::vector<transfer::Slot> /*slots*/, transfer::Origin /*origin*/) override {}

  Security security_;
  std::mutex mutex_;
  Outgoing outgoing_;
  // It is created on first use, so that a client that sends nothing starts none of its threads.
  std::optional<transfer::Engine> engine_;
};

}  // namespace sluice::control
