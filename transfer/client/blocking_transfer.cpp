#include "transfer/client/blocking_transfer.h"

#include <future>
#include <utility>

namespace sluice::control {

void BlockingTransfer::deliver(const Endpoint& worker, std::uint64_t version,
                               std::span<const PutItem> items, const PutOptions& options,
                               const transfer::Deadline& deadline,
                               const transfer::OnChunk& on_chunk) {
  if (!engine_) {
    engine_.emplace(transfer::EngineOptions{.security = security_},
                    static_cast<ObjectSource&>(*this), static_cast<ObjectSink&>(*this));
  }
  std::vector<ObjectRef> objects;
  objects.reserve(items.size());
  for (const PutItem& item : items) objects.push_back({item.key, version + objects.size()});

  // After a failure on one stream, another may still be reading the caller's memory. The payloads
  // own this promise, so `released` becomes ready when the last of them is destroyed.
  auto owner = std::make_shared<std::promise<void>>();
  const auto released = owner->get_future();
  std::unique_lock lock(mutex_);
  outgoing_ = {version, items, options, std::move(owner)};
  lock.unlock();

  const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
  auto ended = outcome->get_future();
  engine_->send(
      {transfer::Origin::Kind::write, version}, worker, std::move(objects),
      [outcome](std::optional<Error> error) { outcome->set_value(std::move(error)); }, on_chunk);
  const bool has_ended = ended.wait_until(deadline.at()) == std::future_status::ready;

  lock.lock();
  outgoing_ = {};
  lock.unlock();
  if (!has_ended || released.wait_until(deadline.at()) != std::future_status::ready) {
    // Only the end of its threads stops a stream in the middle of a chunk.
    engine_.reset();
    throw deadline.error();
  }
  if (const auto error = ended.get()) throw Error(*error);
}

std::optional<transfer::Payload> BlockingTransfer::open(const ObjectRef& object) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t index = object.version - outgoing_.version;
  if (index >= outgoing_.items.size()) return std::nullopt;
  const std::span<const std::byte> bytes = outgoing_.items[index].bytes;
  const PutOptions& options = outgoing_.options;
  return transfer::Payload{
      {object.key, object.version, bytes.size(), options.recompute, options.copies},
      {bytes},
      outgoing_.owner};
}

}  // namespace sluice::control
