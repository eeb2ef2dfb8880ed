#include "transfer/rpc/session.h"

#include <mutex>
#include <optional>

#include "base/format.h"
#include "base/periodic_thread.h"
#include "transfer/net/blocking_io.h"
#include "transfer/rpc/address.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/limits.h"

namespace sluice::control {
namespace {

using transfer::Async;
using transfer::Connection;
using transfer::Deadline;

constexpr std::chrono::seconds kAnswerTimeout{30};
constexpr std::chrono::seconds kHeartbeatInterval{2};

Async<> write_frame(std::shared_ptr<Connection> connection, transfer::Frame frame) {
  co_await connection->write_frames(std::span(&frame, 1));
}

}  // namespace

class Session::Impl {
 public:
  Impl(Endpoint address, const Security& security, const Deadline& deadline, Heartbeats heartbeats)
      : coordinator(std::move(address)), io_(transfer::Service::control, security) {
    dial(deadline);
    if (heartbeats == Heartbeats::off) return;
    heartbeats_.emplace(kHeartbeatInterval, [this](const std::stop_token&) {
      // A caller that is waiting for an answer runs this work in passing.
      io_.post([this] { send_heartbeat(); });
      if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) io_.poll();
      return kHeartbeatInterval;
    });
  }

  Envelope exchange(const Message& request, const Deadline& deadline) {
    const std::scoped_lock lock(mutex_);
    if (!connection_->looks_alive()) dial(deadline);
    connection_->close_after(kAnswerTimeout);
    finish_heartbeat(deadline);
    is_writing_ = true;
    Envelope answer;
    try {
      io_.run(*connection_, ask(encode(request, ++last_request_), answer), deadline);
      connection_->keep_open();
    } catch (const Error& cause) {
      // Closing makes the coordinator give up whatever the request has begun.
      connection_->close(cause);
      io_.poll();
      is_writing_ = false;
      throw explain(cause);
    }
    return answer;
  }

  void disconnect() {
    const std::scoped_lock lock(mutex_);
    connection_->close({Errc::cancelled, "the client has ended the connection"});
  }

  const Endpoint coordinator;

 private:
  void dial(const Deadline& deadline) {
    if (connection_) connection_->close({Errc::cancelled, "the connection is being replaced"});
    try {
      connection_ = io_.dial(coordinator, deadline);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("cannot reach the coordinator: {}", error.what()));
    }
  }

  // A connection allows one writer at a time.
  void finish_heartbeat(const Deadline& deadline) {
    if (!io_.run_until([this] { return !is_writing_; }, deadline.at())) {
      throw explain(deadline.error());
    }
  }

  // A Failure without a request is the reason why the coordinator ends the connection.
  Async<> ask(transfer::Frame request, Envelope& answer) {
    co_await connection_->write_frames(std::span(&request, 1));
    is_writing_ = false;
    do {
      const transfer::Frame frame = co_await connection_->read_frame();
      answer = decode(frame);
    } while (answer.request != last_request_ && !std::holds_alternative<Failure>(answer.message));
    if (answer.request != last_request_) connection_->close({Errc::refused, "it was given up"});
  }

  [[nodiscard]] Error explain(const Error& cause) const {
    const std::string peer = "the coordinator at " + format_endpoint(coordinator);
    if (cause.code() == Errc::timed_out) {
      return {cause.code(), fmt::format("{}, waiting for {}", cause.what(), peer)};
    }
    if (!connection_->timed_out()) {
      return {cause.code(), fmt::format("lost {}: {}", peer, cause.what())};
    }
    return {Errc::unreachable,
            fmt::format("{} did not answer within {}", peer, format_duration(kAnswerTimeout))};
  }

  // A failure is left for the next call to find.
  void send_heartbeat() {
    if (std::exchange(is_writing_, true)) return;
    transfer::spawn(connection_->executor(), write_frame(connection_, encode(Alive{})),
                    [this](const std::optional<Error>& /*broken*/) { is_writing_ = false; });
  }

  // Guards all that `io_` runs.
  std::mutex mutex_;
  transfer::BlockingIo io_;
  std::shared_ptr<Connection> connection_;
  RequestId last_request_ = 0;
  bool is_writing_ = false;
  std::optional<PeriodicThread> heartbeats_;
};

Session::Session(const Endpoint& coordinator, const Security& security, const Deadline& deadline,
                 Heartbeats heartbeats)
    : impl_(std::make_unique<Impl>(coordinator, security, deadline, heartbeats)) {}

Session::~Session() = default;

void Session::disconnect() { impl_->disconnect(); }

Endpoint Session::reach(Endpoint worker) const {
  return control::reach(std::move(worker), impl_->coordinator);
}

Message Session::exchange(const Message& request, const Deadline& deadline) {
  validate(request);
  deadline.throw_if_passed();
  Message answer = impl_->exchange(request, deadline).message;
  if (const auto* failure = std::get_if<Failure>(&answer)) {
    throw failure->is_lost ? Error::lost(failure->text) : Error(failure->code, failure->text);
  }
  return answer;
}

}  // namespace sluice::control
