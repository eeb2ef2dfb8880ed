#include "worker/notices/tracker.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPollEvery = 500ms;
// Short, because every second of it may come out of a notice.
constexpr Duration kLongestBackoff = 2s;
constexpr Duration kComplainEvery = 1min;
// Two readings of one deadline differ by this much, from the time that the replies take.
constexpr Duration kJitter = 50ms;

}  // namespace

Tracker::Tracker(std::string source, Listener listener, Logger log)
    : source_(std::move(source)), listener_(std::move(listener)), log_(std::move(log)) {}

Duration Tracker::on_reading(const std::optional<Warning>& warning, TimePoint now) {
  if (backoff_) log_(LogLevel::info, "can see notices from {} again", source_);
  backoff_.reset();
  complained_at_.reset();

  if (warning && (!deadline_ || warning->deadline + kJitter < *deadline_)) {
    deadline_ = warning->deadline;
    listener_.on_notice({.source = source_,
                         .time_left = std::max(*deadline_ - now, Duration::zero()),
                         .whole_machine = warning->whole_machine});
  } else if (!warning && deadline_) {
    deadline_.reset();
    listener_.on_withdrawn(source_);
  }
  return kPollEvery;
}

Duration Tracker::on_failure(std::string_view why, TimePoint now) {
  if (!complained_at_ || now - *complained_at_ >= kComplainEvery) {
    log_(LogLevel::warning, "cannot see notices from {}: {}", source_, printable(why));
    complained_at_ = now;
  }
  backoff_ = backoff_ ? std::min(*backoff_ * 2, kLongestBackoff) : kPollEvery;
  return *backoff_;
}

}  // namespace sluice::notices
