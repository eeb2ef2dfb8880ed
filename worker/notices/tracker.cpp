#include "worker/notices/tracker.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLogFailureEvery = 1min;
// Two readings of one deadline differ by this much, from the time that the replies take.
constexpr Duration kJitter = 50ms;
// A deadline that is measured against a Date header varies by a second, which must not withdraw a
// notice.
constexpr Duration kLeadSlack = 5s;

}  // namespace

Tracker::Tracker(Source::Traits source, bool drain_on_risk, Listener listener, Logger log)
    : source_(std::move(source)),
      drain_on_risk_(drain_on_risk),
      listener_(std::move(listener)),
      log_(std::move(log)) {}

Duration Tracker::on_reading(const std::optional<Warning>& reading, TimePoint now) {
  if (!std::exchange(failure_, {}).empty()) {
    log_(LogLevel::info, "can see notices from {} again", source_.name);
  }
  const auto warning = in_context(reading, now);

  const Duration slack = announced_ && announced_->deadline ? kLeadSlack : 0s;
  const bool due = warning && warning->deadline &&
                   (!warning->lead || *warning->deadline - now <= *warning->lead + slack);
  const bool hint = warning && !due && warning->whole_machine;
  if (hint && !at_risk_) log_(LogLevel::warning, "risk hint from {}", source_.name);
  at_risk_ = hint;

  if (due) {
    announce(*warning, now);
  } else if (hint && drain_on_risk_ && warning->if_old != Warning::IfOld::hint) {
    announce({.whole_machine = true, .at_once = true, .event = warning->event}, now);
  } else if (source_.withdraws) {
    withdraw();
  }
  return source_.interval;
}

Duration Tracker::on_failure(std::string_view why, TimePoint now) {
  const bool first = failure_.empty();
  failure_ = fmt::format("{}: {}", source_.name, printable(why));
  if (first || now - failure_logged_at_ >= kLogFailureEvery) {
    log_(LogLevel::warning, "cannot see notices from {}", failure_);
    failure_logged_at_ = now;
  }
  backoff_ = first ? source_.interval : std::min(backoff_ * 2, source_.longest_backoff);
  return backoff_;
}

std::optional<Warning> Tracker::in_context(std::optional<Warning> reading, TimePoint now) {
  if (!std::exchange(has_read_, true)) old_ = reading;
  if (!reading || (old_ && (old_->event != reading->event || old_->if_old != reading->if_old))) {
    old_.reset();
  }
  if (!reading) return reading;

  if (reading->shortens_lead && reading->lead && reading->deadline) {
    if (!first_time_left_) first_time_left_ = *reading->deadline - now;
    reading->lead = std::clamp(*first_time_left_ / 2, Duration::zero(), *reading->lead);
  }
  if (old_ && reading->if_old == Warning::IfOld::at_once) reading->at_once = true;
  if (old_ && reading->if_old == Warning::IfOld::hint) reading->deadline.reset();
  return reading;
}

void Tracker::announce(const Warning& warning, TimePoint now) {
  // A deadline can only be postponed by withdrawing its notice, so that is done when a later event
  // replaces the announced one.
  if (announced_ && announced_->deadline && announced_->event != warning.event &&
      warning.deadline.value_or(TimePoint::max()) >
          std::max(*announced_->deadline, now) + kLeadSlack) {
    withdraw();
  }
  if (!announced_) announced_ = Announced{};
  announced_->event = warning.event;

  const auto tell = [&](std::optional<Duration> time_left) {
    if (listener_.on_notice)
      listener_.on_notice({source_.name, time_left, warning.whole_machine, warning.firm});
  };
  // A notice without a deadline rules out a hold, even if one with a deadline follows.
  if (warning.at_once && !std::exchange(announced_->at_once, true)) tell(std::nullopt);
  if (!warning.deadline) return;
  const TimePoint known = announced_->deadline.value_or(TimePoint::max());
  if (*warning.deadline + kJitter < known || (announced_->firm && !warning.firm)) {
    announced_->deadline = std::min(known, *warning.deadline);
    announced_->firm &= warning.firm;
    tell(std::clamp(*warning.deadline - now, Duration::zero(), kLongestDuration));
  }
}

void Tracker::withdraw() {
  if (std::exchange(announced_, {}) && listener_.on_withdrawn) listener_.on_withdrawn(source_.name);
}

}  // namespace sluice::notices
