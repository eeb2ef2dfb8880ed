#include "transfer/client/blocking_transfer.h"

#include <future>
#include <new>
#include <utility>

namespace sluice::control {
namespace {

// Starts an operation of the engine, and waits for its end.
template <typename Start>
std::optional<Error> run(Start start) {
  const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
  auto ended = outcome->get_future();
  start([outcome](std::optional<Error> error) { outcome->set_value(std::move(error)); });
  return ended.get();
}

}  // namespace

BlockingTransfer::BlockingTransfer(const Security& security)
    : engine_({.security = security}, *this, *this) {}

void BlockingTransfer::deliver(const Endpoint& worker, const ObjectInfo& object,
                               std::span<const std::byte> bytes) {
  // After a failure on one stream, another may still be reading the caller's memory. The payload
  // owns this promise, so `released` becomes ready when the last copy of the payload is destroyed.
  auto owner = std::make_shared<std::promise<void>>();
  const auto released = owner->get_future();
  std::unique_lock lock(mutex_);
  outgoing_ = transfer::Payload{object, {bytes}, std::move(owner)};
  lock.unlock();

  const auto error = run([&](transfer::Engine::Done done) {
    engine_.send({transfer::Origin::Kind::write, object.version}, worker,
                 {{object.key, object.version}}, std::move(done));
  });

  lock.lock();
  outgoing_.reset();
  lock.unlock();
  released.wait();
  if (error) throw Error(*error);
}

std::vector<std::byte> BlockingTransfer::fetch(const Endpoint& worker, const ObjectRef& object) {
  const auto error = run([&](transfer::Engine::Done done) {
    engine_.fetch(++last_fetch_, worker, object, std::move(done));
  });

  const std::lock_guard lock(mutex_);
  const auto bytes = std::exchange(arrived_, nullptr);
  if (error) throw Error(*error);
  if (!bytes) throw Error(Errc::protocol, "the worker ended a fetch without sending the object");
  return std::move(*bytes);
}

std::optional<transfer::Payload> BlockingTransfer::open(const ObjectRef& object) {
  const std::lock_guard lock(mutex_);
  return outgoing_ && outgoing_->info.version == object.version ? outgoing_ : std::nullopt;
}

std::optional<transfer::Slot> BlockingTransfer::reserve(const ObjectInfo& object,
                                                        transfer::Origin) {
  try {
    const auto bytes = std::make_shared<std::vector<std::byte>>(object.size);
    return transfer::Slot{object, *bytes, bytes};
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
}

void BlockingTransfer::commit(std::vector<transfer::Slot> slots, transfer::Origin) {
  const std::lock_guard lock(mutex_);
  for (transfer::Slot& slot : slots) {
    arrived_ = std::static_pointer_cast<std::vector<std::byte>>(std::move(slot.owner));
  }
}

}  // namespace sluice::control
