#include "worker/notices/watcher.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/format.h"
#include "sluice/error.h"
#include "worker/notices/platform.h"
#include "worker/notices/tracker.h"

namespace sluice::notices {
namespace {

constexpr int kTries = 2;
constexpr Duration kRetryAfter = std::chrono::milliseconds{500};

void pause_for(Duration length, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, length, [] { return false; });
}

}  // namespace

class Watcher::Impl {
 public:
  Impl(const NoticeOptions& options, Logger log)
      : log_(std::move(log)),
        drain_on_risk_(options.drain_on_risk),
        platform_(find_platform(options, local_system_info(), log_)),
        signals_(catch_signals(options, local_system_info(), log_)) {}

  std::string machine_id() {
    std::string id;
    is_unreachable_ =
        !with_retry("get this machine's id", [&] { id = read_machine_id(platform_); });
    return id;
  }

  // A zone only steers spare copies, so it is not worth a further delay of the worker's start.
  Site site(std::string zone) {
    try {
      if (zone.empty() && !is_unreachable_) zone = read_zone(platform_);
    } catch (const Error& error) {
      log_(LogLevel::warning, "cannot get this machine's zone: {}", printable(error.what()));
    }
    return {std::move(zone), platform_.shortest_notice};
  }

  [[nodiscard]] Duration grace() const { return platform_.notice; }

  // Each source has a thread, so that one that hangs never delays another.
  void start(Listener listener) {
    SLUICE_CHECK(threads_.empty());
    listener_ = std::move(listener);
    const std::scoped_lock lock(mutex_);
    for (const Sources* group : {&platform_.sources, &signals_}) {
      for (const auto& source : *group) {
        Tracker& tracker =
            trackers_.emplace_back(source->traits(), drain_on_risk_, listener_, log_);
        threads_.emplace_back([this, &source, &tracker](const std::stop_token& stop) {
          while (!stop.stop_requested()) pause_for(read_once(*source, tracker, stop), stop);
        });
      }
    }
  }

  void drained(const std::string& machine, const std::vector<std::string>& finished) {
    for (const auto& source : platform_.sources) {
      with_retry("acknowledge the notice", [&] { source->drained(machine, finished); });
    }
  }

 private:
  // Retries a request that is not polled, so that one transient failure does not decide its result.
  // A final failure is logged, and false is returned.
  bool with_retry(std::string_view action, const std::function<void()>& attempt) const {
    for (int tries = 1;; ++tries) {
      try {
        attempt();
        return true;
      } catch (const Error& error) {
        if (tries == kTries) {
          log_(LogLevel::warning, "cannot {}: {}", action, printable(error.what()));
          return false;
        }
      }
      std::this_thread::sleep_for(kRetryAfter);
    }
  }

  Duration read_once(Source& source, Tracker& tracker, const std::stop_token& stop) {
    std::optional<Warning> warning;
    std::optional<std::string> failure;
    try {
      warning = source.read(stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    if (stop.stop_requested()) return {};
    const std::scoped_lock lock(mutex_);
    const TimePoint now = TimePoint::clock::now();
    const Duration pause =
        failure ? tracker.on_failure(*failure, now) : tracker.on_reading(warning, now);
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
    if (std::exchange(failure_, failure) == failure) return;
    if (!failure.empty() && first_failing == trackers_.begin() && !platform_.remedy.empty() &&
        !std::exchange(remedy_logged_, true)) {
      log_(LogLevel::warning, "if that lasts: {}", platform_.remedy);
    }
    if (listener_.on_health) listener_.on_health(failure);
  }

  Logger log_;
  bool drain_on_risk_;
  Platform platform_;
  Sources signals_;
  Listener listener_;
  bool is_unreachable_ = false;

  // Guards the fields below, and serialises every call of the listener.
  std::mutex mutex_;
  std::deque<Tracker> trackers_;
  bool at_risk_ = false;
  std::string failure_;
  bool remedy_logged_ = false;

  std::vector<std::jthread> threads_;  // last, so that they end first
};

Watcher::Watcher(const NoticeOptions& options, Logger log)
    : impl_(std::make_unique<Impl>(options, std::move(log))) {}

Watcher::~Watcher() = default;

std::string Watcher::machine_id() { return impl_->machine_id(); }

Site Watcher::site(std::string zone) { return impl_->site(std::move(zone)); }

Duration Watcher::grace() const { return impl_->grace(); }

void Watcher::start(Listener listener) { impl_->start(std::move(listener)); }

void Watcher::drained(const std::string& machine, const std::vector<std::string>& finished) {
  impl_->drained(machine, finished);
}

}  // namespace sluice::notices
