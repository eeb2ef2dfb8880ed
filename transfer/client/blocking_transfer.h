#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "transfer/data/engine.h"

namespace sluice::control {

// Carries one object at a time between a client's memory and a worker. Calls block, and throw
// Error when they fail.
class BlockingTransfer final : private transfer::ObjectSource, private transfer::ObjectSink {
 public:
  explicit BlockingTransfer(const Security& security);

  // Sends from `bytes` without a copy. Nothing reads them after it returns.
  void deliver(const Endpoint& worker, const ObjectInfo& object, std::span<const std::byte> bytes);

  [[nodiscard]] std::vector<std::byte> fetch(const Endpoint& worker, const ObjectRef& object);

 private:
  std::optional<transfer::Payload> open(const ObjectRef& object) override;
  std::optional<transfer::Slot> reserve(const ObjectInfo& object, transfer::Origin origin) override;
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override;

  std::mutex mutex_;
  std::optional<transfer::Payload> outgoing_;
  std::shared_ptr<std::vector<std::byte>> arrived_;
  CommandId last_fetch_ = 0;
  transfer::Engine engine_;
};

}  // namespace sluice::control
