#include "worker/notices/tracker.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

// Short, because every second of it may come out of a notice.
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kComplainEvery = 1min;
// Two readings of one deadline differ by this much, from the time that the replies take.
constexpr Duration kJitter = 50ms;
// A date read against a Date header wavers by a second, which must not take a notice back.
constexpr Duration kLeadSlack = 5s;

}  // namespace

Tracker::Tracker(Source::Traits source, bool drain_on_risk, Listener listener, Logger log)
    : source_(std::move(source)),
      drain_on_risk_(drain_on_risk),
      listener_(std::move(listener)),
      log_(std::move(log)) {}

Duration Tracker::on_reading(const std::optional<Warning>& warning, TimePoint now) {
  if (!std::exchange(blind_, {}).empty()) {
    log_(LogLevel::info, "can see notices from {} again", source_.name);
  }
  const Duration slack = given_ && given_->deadline ? kLeadSlack : 0s;
  const bool due = warning && warning->deadline &&
                   (!warning->lead || *warning->deadline - now <= *warning->lead + slack);
  const bool hint = warning && !due && warning->whole_machine;
  if (hint && !at_risk_) log_(LogLevel::warning, "risk hint from {}", source_.name);
  at_risk_ = hint;

  if (due) {
    give(*warning, now);
  } else if (hint && drain_on_risk_) {
    give({.whole_machine = true, .at_once = true, .event = warning->event}, now);
  } else if (source_.withdraws) {
    withdraw();
  }
  return source_.interval;
}

Duration Tracker::on_failure(std::string_view why, TimePoint now) {
  const bool first = blind_.empty();
  blind_ = fmt::format("{}: {}", source_.name, printable(why));
  if (first || now - complained_at_ >= kComplainEvery) {
    log_(LogLevel::warning, "cannot see notices from {}", blind_);
    complained_at_ = now;
  }
  backoff_ = first ? source_.interval : std::min(backoff_ * 2, kLongestBackoff);
  return backoff_;
}

void Tracker::give(const Warning& warning, TimePoint now) {
  // Only a withdrawal can put a deadline back, as is due when an event gives way to a later one.
  if (given_ && given_->deadline && given_->event != warning.event &&
      warning.deadline.value_or(TimePoint::max()) > std::max(*given_->deadline, now) + kLeadSlack) {
    withdraw();
  }
  if (!given_) given_ = Given{};
  given_->event = warning.event;

  const auto tell = [&](std::optional<Duration> time_left) {
    if (listener_.on_notice) listener_.on_notice({source_.name, time_left, warning.whole_machine});
  };
  // A notice without a deadline rules out a hold, even if one with a deadline follows.
  if (warning.at_once && !std::exchange(given_->at_once, true)) tell(std::nullopt);
  if (warning.deadline &&
      *warning.deadline + kJitter < given_->deadline.value_or(TimePoint::max())) {
    given_->deadline = warning.deadline;
    tell(std::clamp(*warning.deadline - now, Duration::zero(), kLongestDuration));
  }
}

void Tracker::withdraw() {
  if (std::exchange(given_, {}) && listener_.on_withdrawn) listener_.on_withdrawn(source_.name);
}

}  // namespace sluice::notices
