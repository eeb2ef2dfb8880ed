#include "transfer/rpc/session.h"

#include "base/format.h"
#include "transfer/rpc/address.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/limits.h"

namespace sluice::control {
namespace {

constexpr std::chrono::seconds kAnswerTimeout{30};
constexpr std::chrono::seconds kHeartbeatInterval{2};

}  // namespace

Session::Session(const Security& security, Logger log)
    : loop_(security, std::move(log)), heartbeat_(loop_.make_timer()) {}

// The loop's thread uses the other members, so it ends before they are destroyed.
Session::~Session() { loop_.stop(); }

void Session::connect(const Endpoint& coordinator, Listener listener) {
  coordinator_ = coordinator;
  peer_ = "the coordinator at " + format_endpoint(coordinator);
  listener_ = std::move(listener);
  if (!listener_.on_closed) loop_.post([this] { keep_alive(); });
  dial();
}

void Session::dial() {
  const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
  auto connected = outcome->get_future();
  loop_.connect(
      coordinator_,
      [this, outcome](std::unique_ptr<transfer::Channel> channel) {
        channel_ = std::move(channel);
        {
          const std::lock_guard lock(mutex_);
          closed_.reset();
        }
        outcome->set_value(std::nullopt);
        channel_->start([this](std::span<const std::uint64_t> frame) { receive(decode(frame)); },
                        [this](const Error& cause) {
                          close({cause.code(), fmt::format("lost {}: {}", peer_, cause.what())});
                        });
      },
      [outcome](const Error& error) { outcome->set_value(error); });

  if (const std::optional<Error> error = connected.get()) {
    throw Error(error->code(), fmt::format("cannot reach the coordinator: {}", error->what()));
  }
}

Endpoint Session::reach(Endpoint worker) const {
  return control::reach(std::move(worker), coordinator_);
}

Message Session::exchange(const Message& request) {
  validate(request);

  std::unique_lock lock(mutex_);
  if (closed_ && !listener_.on_closed) {
    lock.unlock();
    dial();
    lock.lock();
  }
  if (closed_) throw Error(*closed_);
  const RequestId id = ++last_request_;
  auto future = calls_[id].get_future();
  lock.unlock();

  loop_.post([this, frame = encode(request, id)]() mutable {
    if (channel_) channel_->send(std::move(frame));
  });
  if (future.wait_for(kAnswerTimeout) == std::future_status::timeout) {
    // Closing makes the coordinator give up whatever the request has begun.
    const Error silence(Errc::unreachable, fmt::format("{} did not answer within {}", peer_,
                                                       format_duration(kAnswerTimeout)));
    loop_.post([this, silence] { close(silence); });
    throw Error(silence);
  }

  Message answer = future.get();
  if (const auto* failure = std::get_if<Failure>(&answer)) {
    throw Error(failure->code, failure->text);
  }
  return answer;
}

void Session::receive(Envelope envelope) {
  if (envelope.request != 0) {
    const std::lock_guard lock(mutex_);
    if (auto call = calls_.extract(envelope.request)) {
      call.mapped().set_value(std::move(envelope.message));
    }
  } else if (const auto* failure = std::get_if<Failure>(&envelope.message)) {
    close({failure->code, failure->text});
  }
}

void Session::close(const Error& cause) {
  if (!channel_) return;
  channel_.reset();
  // The listener hears first, so that a caller who wakes finds its state up to date.
  if (listener_.on_closed) listener_.on_closed(cause);
  fail_calls(cause);
}

void Session::keep_alive() {
  heartbeat_->set(std::chrono::steady_clock::now() + kHeartbeatInterval, [this] {
    if (channel_) channel_->send(encode(Alive{}));
    keep_alive();
  });
}

void Session::fail_calls(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (!closed_) closed_ = cause;
  for (auto& [id, call] : calls_) call.set_value(Failure{cause.code(), cause.what()});
  calls_.clear();
}

}  // namespace sluice::control
