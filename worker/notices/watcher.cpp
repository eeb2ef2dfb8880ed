#include "worker/notices/watcher.h"

#include <condition_variable>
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

void pause_for(Duration length, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, length, [] { return false; });
}

}  // namespace

class Watcher::Impl {
 public:
  Impl(const NoticeOptions& options, Logger log)
      : log_(std::move(log)), sources_(choose_sources(options, local_evidence(), log_)) {}

  std::string machine_id() {
    for (const auto& source : sources_) {
      try {
        if (std::string id = source->machine_id({}); !id.empty()) return id;
      } catch (const Error& error) {
        log_(LogLevel::warning, "cannot get this machine's id from {}: {}", source->name(),
             printable(error.what()));
      }
    }
    return {};
  }

  // Each source has a thread, so that one that hangs never delays another.
  void start(Listener listener) {
    SLUICE_CHECK(threads_.empty());
    listener_ = std::move(listener);
    for (const auto& source : sources_) {
      threads_.emplace_back([this, &source](const std::stop_token& stop) { watch(*source, stop); });
    }
  }

  void drained(const std::string& machine, const std::vector<std::string>& finished) {
    for (const auto& source : sources_) source->drained(machine, finished);
  }

 private:
  void watch(Source& source, const std::stop_token& stop) {
    Tracker tracker(source.name(), listener_, log_);
    while (!stop.stop_requested()) pause_for(read_once(source, tracker, stop), stop);
  }

  Duration read_once(Source& source, Tracker& tracker, const std::stop_token& stop) {
    std::optional<Warning> warning;
    try {
      warning = source.read(stop);
    } catch (const std::exception& error) {
      if (stop.stop_requested()) return {};
      return tracker.on_failure(error.what(), TimePoint::clock::now());
    }
    const std::scoped_lock one_at_a_time(listener_mutex_);
    return tracker.on_reading(warning, TimePoint::clock::now());
  }

  Logger log_;
  std::vector<std::unique_ptr<Source>> sources_;
  Listener listener_;
  std::mutex listener_mutex_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

Watcher::Watcher(const NoticeOptions& options, Logger log)
    : impl_(std::make_unique<Impl>(options, std::move(log))) {}

Watcher::~Watcher() = default;

std::string Watcher::machine_id() { return impl_->machine_id(); }

void Watcher::start(Listener listener) { impl_->start(std::move(listener)); }

void Watcher::drained(const std::string& machine, const std::vector<std::string>& finished) {
  impl_->drained(machine, finished);
}

}  // namespace sluice::notices
