#include "worker/agent/membership.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/format.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

// As long as the coordinator waits for a silent worker.
constexpr Duration kRedialAfter = 10s;
constexpr Duration kPauseBetweenAttempts = 250ms;
constexpr std::size_t kEpochsRemembered = 1000;

WorkerId new_incarnation() {
  std::random_device source;
  return std::uniform_int_distribution<WorkerId>{1, control::kSoloSend - 1}(source);
}

// `route` is this end of the control connection, which the rest of the fleet can likely reach too.
Endpoint advertised(const std::optional<Endpoint>& chosen, const Endpoint& bound,
                    const Endpoint& route) {
  Endpoint address = chosen.value_or(bound);
  if (address.port == 0) address.port = bound.port;
  // Over loopback, the wildcard stays, and tells peers to look where they find the coordinator.
  const bool loopback = route.host.starts_with("127.") || route.host == "::1";
  if (control::is_wildcard(address) && !loopback) address.host = route.host;
  return address;
}

}  // namespace

Membership::Membership(control::Session& session, Listener listener, Logger log)
    : session_(session), listener_(std::move(listener)), log_(std::move(log)) {}

void Membership::join(const WorkerOptions& options, const std::string& machine,
                      std::optional<Duration> grace, std::uint64_t disk_rate,
                      const Endpoint& bound) {
  const Endpoint route = session_.connect(
      options.coordinator,
      {std::bind_front(&Membership::receive, this), std::bind_front(&Membership::lose, this)});
  const Endpoint address = advertised(options.advertise, bound, route);
  {
    const std::scoped_lock lock(mutex_);
    join_ = {.name = options.name,
             .machine = machine,
             .memory = options.memory,
             .address = address,
             .parking = !options.park_dir.empty(),
             .grace = grace,
             .disk_rate = disk_rate};
  }
  introduce();
  log_(LogLevel::info, "worker {} joined {} with {}, serving on {}", options.name,
       format_endpoint(options.coordinator), format_size(options.memory), format_endpoint(address));
  rejoiner_ = std::jthread([this] { keep_joining(); });
}

void Membership::give_up() {
  const std::scoped_lock lock(mutex_);
  given_up_ = true;
  changed_.notify_all();
}

std::optional<WorkerId> Membership::wait_until_joined(TimePoint until) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, until, [this] { return joined_ || given_up_; });
  return joined_ && !given_up_ ? std::optional{incarnation_} : std::nullopt;
}

void Membership::tick() {
  ++silent_ticks_;
  if (!joined_ || silence() < kRedialAfter) return;
  session_.close(
      {Errc::unreachable, "the coordinator is silent for " + format_duration(silence())});
}

void Membership::introduce() {
  std::unique_lock lock(mutex_);
  join_.worker = new_incarnation();
  if (join_.process == 0) join_.process = join_.worker;
  const control::Join join = join_;
  lock.unlock();
  session_.call(join);

  // Even an empty page is sent: it tells a coordinator that a worker without notice stays.
  const std::vector<ObjectInfo> objects = listener_.holdings();
  auto first = objects.begin();
  do {
    const auto last = std::ranges::next(first, control::kPageObjects, objects.end());
    session_.call(control::Held{{std::exchange(first, last), last}});
  } while (first != objects.end());
  session_.loop().post(listener_.on_holdings_reported);
}

void Membership::keep_joining() {
  std::string last_failure;
  for (bool failed = false;;) {
    std::unique_lock lock(mutex_);
    if (!failed) changed_.wait(lock, [this] { return !joined_ || given_up_; });
    if (changed_.wait_for(lock, kPauseBetweenAttempts, [this] { return given_up_; })) return;
    lock.unlock();
    try {
      session_.redial();
      introduce();
      log_(LogLevel::info, "back in the fleet");
      last_failure.clear();
      failed = false;
    } catch (const Error& error) {
      failed = true;
      session_.loop().post([this, error] { session_.close(error); });
      if (error.code() == Errc::cancelled) continue;
      if (std::exchange(last_failure, error.what()) != error.what()) {
        log_(LogLevel::warning, "still trying to join again: {}", error.what());
      }
    }
  }
}

void Membership::receive(control::Message message) {
  const auto* alive = std::get_if<control::Alive>(&message);
  if (alive != nullptr && !joined_) return welcome(alive->epoch);
  if (!joined_) return;
  silent_ticks_ = 0;
  if (alive == nullptr) listener_.on_command(std::move(message));
}

// An epoch is older if this worker has moved on from it. Clocks play no part in that.
void Membership::welcome(std::uint64_t epoch) {
  if (std::ranges::find(former_epochs_, epoch) != former_epochs_.end()) {
    return session_.close({Errc::refused, "that coordinator has been replaced by a newer one"});
  }
  {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t previous = std::exchange(join_.last_epoch, epoch);
    if (previous != 0 && previous != epoch) former_epochs_.push_back(previous);
    if (former_epochs_.size() > kEpochsRemembered) former_epochs_.erase(former_epochs_.begin());
    incarnation_ = join_.worker;
    joined_ = true;
    changed_.notify_all();
  }
  silent_ticks_ = 0;
  listener_.on_joined();
}

void Membership::lose(const Error& cause) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(joined_, false)) return;
  changed_.notify_all();
  lock.unlock();
  listener_.on_lost(cause);
}

}  // namespace sluice::worker
