#include "worker/notices/watcher.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/format.h"
#include "sluice/error.h"
#include "worker/notices/feed.h"
#include "worker/notices/identity.h"
#include "worker/notices/platform.h"
#include "worker/notices/reading.h"
#include "worker/notices/signals.h"
#include "worker/notices/tracker.h"

namespace sluice::notices {
namespace {

// One transient failure must not decide a request that is not polled.
constexpr int kTries = 2;
constexpr Duration kRetryAfter = std::chrono::milliseconds{500};
// A source that does not wait for a change has answered or timed out by then.
constexpr Duration kLongestRequest = std::chrono::seconds{3};

std::string take_reading(Source& source, const std::stop_token& stop) try {
  return encode({.warning = source.read(stop)});
} catch (const std::exception& error) {
  return encode({.failure = error.what()});
}

}  // namespace

class Watcher::Impl {
 public:
  Impl(const NoticeOptions& options, Logger log)
      : log_(std::move(log)),
        drain_on_risk_(options.drain_on_risk),
        platform_(find_platform(options, local_system_info(), log_)),
        signals_(catch_signals(options, platform_, log_)) {}

  std::string machine_id() { return identity_.wait(kTries).value_or(Identity{}).machine; }

  // A zone only steers spare copies, so it is not worth a further delay of the worker's start.
  Site site(std::string zone) {
    if (zone.empty()) zone = identity_.wait(1).value_or(Identity{}).zone;
    // A notice that comes meanwhile is delayed, but the worker has not joined yet.
    const std::scoped_lock lock(mutex_);
    limit_notices(platform_);
    return {std::move(zone), platform_.shortest_notice};
  }

  [[nodiscard]] Duration grace() const { return platform_.notice; }
  [[nodiscard]] Duration sigterm_grace() const { return platform_.sigterm_grace; }

  // Each source has a thread, so that one that hangs never delays another.
  void start(Listener listener) {
    SLUICE_CHECK(threads_.empty());
    const std::scoped_lock lock(mutex_);
    listener_ = std::move(listener);
    report_identity();
    for (const Sources* group : {&platform_.sources, &signals_}) {
      for (const auto& source : *group) {
        Tracker& tracker =
            trackers_.emplace_back(source->traits(), drain_on_risk_, listener_, log_);
        threads_.emplace_back([this, &source, &tracker](const std::stop_token& stop) {
          watch(*source, tracker, stop);
        });
      }
    }
  }

  void drained(const std::string& machine, const std::vector<std::string>& finished) {
    for (int tries = 1; tries <= kTries; ++tries) {
      try {
        for (const auto& source : platform_.sources) source->drained(machine, finished);
        return;
      } catch (const Error& error) {
        if (tries == kTries) {
          log_(LogLevel::warning, "cannot acknowledge the notice: {}", printable(error.what()));
        } else {
          std::this_thread::sleep_for(kRetryAfter);
        }
      }
    }
  }

 private:
  void watch(Source& source, Tracker& tracker, const std::stop_token& stop) {
    const Source::Traits& traits = source.traits();
    follow({.topic = traits.scope.empty() ? "" : traits.name + " " + traits.scope,
            .patience = traits.longest_wait + kLongestRequest,
            .read = [&] { return take_reading(source, stop); },
            .on_reading =
                [&](const std::string& text) {
                  return on_reading(decode_reading(text), tracker, traits.remedy);
                }},
           stop);
  }

  Duration on_reading(const Reading& reading, Tracker& tracker, const std::string& remedy) {
    const std::scoped_lock lock(mutex_);
    const TimePoint now = TimePoint::clock::now();
    const Duration pause = reading.failure ? tracker.on_failure(*reading.failure, now)
                                           : tracker.on_reading(reading.warning, now);
    if (reading.failure && !remedy.empty() && logged_remedies_.insert(remedy).second) {
      log_(LogLevel::warning, "if that lasts: {}", remedy);
    }
    report_changes();
    return pause;
  }

  // Tells the listener what has changed over all sources together.
  void report_changes() {
    const bool at_risk = std::ranges::any_of(trackers_, &Tracker::at_risk);
    if (std::exchange(at_risk_, at_risk) != at_risk && listener_.on_risk)
      listener_.on_risk(at_risk);

    const auto first_failing = std::ranges::find_if(
        trackers_, [](const Tracker& each) { return !each.failure().empty(); });
    const std::string failure = first_failing != trackers_.end() ? first_failing->failure() : "";
    if (std::exchange(failure_, failure) != failure && listener_.on_health) {
      listener_.on_health(failure);
    }
  }

  void on_late_identity(const Identity& identity) {
    const std::scoped_lock lock(mutex_);
    late_identity_ = identity;
    report_identity();
  }

  void report_identity() const {
    if (!late_identity_ || !listener_.on_identified) return;
    listener_.on_identified(late_identity_->machine,
                            {late_identity_->zone, platform_.shortest_notice});
  }

  Logger log_;
  bool drain_on_risk_;
  Platform platform_;
  Sources signals_;

  // Guards the fields below, and serialises every call of the listener.
  std::mutex mutex_;
  Listener listener_;
  std::deque<Tracker> trackers_;
  bool at_risk_ = false;
  std::string failure_;
  std::set<std::string> logged_remedies_;
  std::optional<Identity> late_identity_;

  // These are last, so that their threads end first.
  IdentityFinder identity_{platform_, log_, std::bind_front(&Impl::on_late_identity, this)};
  std::vector<std::jthread> threads_;
};

Watcher::Watcher(const NoticeOptions& options, Logger log)
    : impl_(std::make_unique<Impl>(options, std::move(log))) {}

Watcher::~Watcher() = default;

std::string Watcher::machine_id() { return impl_->machine_id(); }

Site Watcher::site(std::string zone) { return impl_->site(std::move(zone)); }

Duration Watcher::grace() const { return impl_->grace(); }

Duration Watcher::sigterm_grace() const { return impl_->sigterm_grace(); }

void Watcher::start(Listener listener) { impl_->start(std::move(listener)); }

void Watcher::drained(const std::string& machine, const std::vector<std::string>& finished) {
  impl_->drained(machine, finished);
}

}  // namespace sluice::notices
