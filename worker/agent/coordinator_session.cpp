#include "worker/agent/coordinator_session.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "transfer/rpc/address.h"
#include "worker/agent/log.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

// The coordinator waits as long for a silent worker.
constexpr Duration kRedialAfterSilence = 10s;
constexpr Duration kAnswerTimeout = 30s;
constexpr std::size_t kEpochsRemembered = 1000;
constexpr std::size_t kHeldPageKeyBytes = std::size_t{512} << 10U;

}  // namespace

CoordinatorSession::CoordinatorSession(Endpoint coordinator, Listener& listener, Outputs& outputs)
    : coordinator_(std::move(coordinator)), listener_(listener), outputs_(outputs) {}

void CoordinatorSession::start(control::Join join) {
  join_ = std::move(join);
  join_.process = join_.worker;
  last_tick_at_ = now_;
  dial();
}

void CoordinatorSession::tick() {
  running_time_at_tick_ = running_time();
  last_tick_at_ = now_;
  if (phase_ == Phase::disconnected) return dial();
  // Only a message reveals a connection that was reset without a word.
  if (phase_ == Phase::joining) outputs_.emplace_back(output::Transmit{{0, control::Alive{}}});
  if (phase_ >= Phase::joining) check_timeouts();
}

void CoordinatorSession::on_connected(const input::Connected& connected) {
  if (connected.connection != connection_ || phase_ != Phase::dialling) return;
  // The fleet can likely reach this end of the connection. Over loopback the wildcard stays, and
  // tells peers to look where they find the coordinator.
  if (control::is_wildcard(join_.address) && !control::is_loopback(connected.local)) {
    join_.address.host = connected.local.host;
  }
  phase_ = Phase::joining;
  current_ = {.opened_at = running_time(), .last_message_at = now_, .delayed_until = now_};
  control::Join join = join_;
  listener_.complete_join(join);
  current_.join_request = request(std::move(join));
}

void CoordinatorSession::on_disconnected(const input::Disconnected& disconnected) {
  if (disconnected.connection != connection_ || phase_ < Phase::dialling) return;
  const Error& cause = disconnected.cause;
  fail({cause.code(), phase_ == Phase::dialling
                          ? fmt::format("cannot reach the coordinator: {}", cause.what())
                          : fmt::format("lost the coordinator at {}: {}",
                                        format_endpoint(coordinator_), cause.what())});
}

void CoordinatorSession::on_received(input::Received received) {
  if (received.connection != connection_ || phase_ < Phase::joining) return;
  // Delayed messages arrive in a burst, so the first one does not show that the rest have come.
  if (now_ - std::exchange(current_.last_message_at, now_) >= kDelayedAfter) {
    current_.delayed_until = now_ + kDelayedAfter;
  }

  const auto& [request, message] = received.envelope;
  if (request != 0 && current_.open_requests.erase(request) == 0) return;
  const bool ours =
      request == 0 || request == current_.join_request || request == current_.held_request;
  if (const auto* failure = std::get_if<control::Failure>(&message); failure != nullptr && ours) {
    return close({failure->code, failure->text});
  }
  if (phase_ == Phase::joining) {
    // This Alive does not end the silence. A coordinator may still refuse the Join, and one that
    // does so again and again must not keep a leaver from draining alone.
    if (const auto* alive = std::get_if<control::Alive>(&message)) accept_epoch(alive->epoch);
    return;
  }

  heard_at_ = running_time();
  if (request == 0 || !ours) return listener_.on_message(std::move(received.envelope));
  if (request != current_.held_request) return;
  if (current_.unlisted.empty()) return finish_handshake();
  send_held_page();
}

void CoordinatorSession::send(control::Message message) {
  if (is_joined()) outputs_.emplace_back(output::Transmit{{0, std::move(message)}});
}

control::RequestId CoordinatorSession::request(control::Message message) {
  current_.open_requests.emplace(++last_request_, running_time());
  outputs_.emplace_back(output::Transmit{{last_request_, std::move(message)}});
  return last_request_;
}

void CoordinatorSession::omit_from_held(const ObjectRef& object) {
  if (!current_.unlisted.empty()) current_.omitted.insert(object);
}

void CoordinatorSession::close_if_delayed() {
  if (phase_ < Phase::joining || !has_started_) return;
  if (now_ - current_.last_message_at < kDelayedAfter && now_ >= current_.delayed_until) return;
  close({Errc::unreachable, "a peer drains alone, and the coordinator's messages are delayed"});
}

void CoordinatorSession::count_as_started() {
  if (phase_ < Phase::joining || std::exchange(has_started_, true)) return;
  log(outputs_, LogLevel::info, "worker {} joined {} with {}, serving on {}", join_.name,
      format_endpoint(coordinator_), join_.bucket ? join_.bucket->url : format_size(join_.memory),
      format_endpoint(join_.address));
  outputs_.emplace_back(output::Started{});
}

void CoordinatorSession::stop() {
  if (phase_ >= Phase::joining) outputs_.emplace_back(output::Disconnect{});
  phase_ = Phase::stopped;
}

Duration CoordinatorSession::silence() const {
  return has_started_ ? running_time() - heard_at_ : Duration::zero();
}

Duration CoordinatorSession::running_time() const {
  return running_time_at_tick_ + std::min<Duration>(now_ - last_tick_at_, kTickInterval);
}

void CoordinatorSession::dial() {
  phase_ = Phase::dialling;
  outputs_.emplace_back(output::Connect{++connection_});
}

void CoordinatorSession::check_timeouts() {
  const Duration silent_for = running_time() - std::max(heard_at_, current_.opened_at);
  if (silent_for >= kRedialAfterSilence) {
    return close({Errc::unreachable,
                  "the coordinator is silent for " + format_duration(kRedialAfterSilence)});
  }
  const auto& open = current_.open_requests;
  if (open.empty() || running_time() - open.begin()->second < kAnswerTimeout) return;
  // Closing makes the coordinator give up whatever the request has begun.
  close({Errc::unreachable,
         fmt::format("the coordinator at {} did not answer within {}",
                     format_endpoint(coordinator_), format_duration(kAnswerTimeout))});
}

// An epoch is older if this worker has moved on from it. Clocks play no part in that.
void CoordinatorSession::accept_epoch(std::uint64_t epoch) {
  if (std::ranges::find(former_epochs_, epoch) != former_epochs_.end()) {
    return close({Errc::refused, "that coordinator has been replaced by a newer one"});
  }
  const std::uint64_t previous = std::exchange(join_.last_epoch, epoch);
  if (previous != 0 && previous != epoch) former_epochs_.push_back(previous);
  if (former_epochs_.size() > kEpochsRemembered) former_epochs_.pop_front();

  phase_ = Phase::listing;
  listener_.on_joined(previous != epoch);
  refill_unlisted();
  // Even an empty page is sent, because it tells the coordinator that all notices have come.
  send_held_page();
}

void CoordinatorSession::refill_unlisted() {
  while (current_.unlisted.empty()) {
    auto part = listener_.list_part(current_.next_part++);
    if (!part) return;
    current_.unlisted = std::move(*part);
  }
}

void CoordinatorSession::send_held_page() {
  control::Held page;
  std::vector<ObjectInfo>& unlisted = current_.unlisted;
  std::size_t key_bytes = 0;
  while (!unlisted.empty() && page.objects.size() < control::kPageObjects &&
         key_bytes < kHeldPageKeyBytes) {
    if (!current_.omitted.contains(ref_of(unlisted.back()))) {
      key_bytes += unlisted.back().key.size();
      page.objects.push_back(std::move(unlisted.back()));
    }
    unlisted.pop_back();
    refill_unlisted();
  }
  current_.held_request = request(std::move(page));
}

void CoordinatorSession::finish_handshake() {
  phase_ = Phase::ready;
  current_.unlisted.shrink_to_fit();
  current_.omitted.clear();
  last_failure_.clear();
  if (has_started_) log(outputs_, LogLevel::info, "back in the fleet");
  count_as_started();
  listener_.on_ready();
}

void CoordinatorSession::close(const Error& cause) {
  outputs_.emplace_back(output::Disconnect{});
  fail(cause);
}

void CoordinatorSession::fail(const Error& cause) {
  current_ = {};
  if (!has_started_) {
    phase_ = Phase::stopped;
    outputs_.emplace_back(output::Started{cause});
    return;
  }
  if (std::exchange(phase_, Phase::disconnected) == Phase::ready) {
    log(outputs_, LogLevel::warning, "out of the fleet for now, and keeping its data: {}",
        cause.what());
  } else if (std::exchange(last_failure_, cause.what()) != cause.what()) {
    log(outputs_, LogLevel::warning, "still trying to join again: {}", cause.what());
  }
  listener_.on_closed();
}

}  // namespace sluice::worker
