#include "worker/store/own/store_poller.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPollEvery = 100ms;
constexpr Duration kRetryEvery = 1s;

// A listing may hold the application's own lock, so it gets only a small share of the time.
constexpr int kPausePerListingIfWatched = 10;
constexpr int kPausePerListing = 100;
constexpr Duration kLeastPauseIfChanged = 1s;
constexpr Duration kLeastPause = 10s;

void call_all(std::vector<std::function<void()>>& functions) {
  for (const auto& function : std::exchange(functions, {})) function();
}

}  // namespace

StorePoller::StorePoller(TrackedStore& store, FailureLog& failures)
    : store_(store),
      failures_(failures),
      thread_({}, [this](const std::stop_token& /*stop*/) { return poll(); }) {}

void StorePoller::add(Job job) {
  const bool is_urgent = !std::holds_alternative<AfterListing>(job);
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  if (is_urgent) thread_.wake();
}

Duration StorePoller::poll() {
  std::unique_lock lock(mutex_);
  std::vector<Job> jobs = std::exchange(jobs_, {});
  lock.unlock();
  for (Job& job : jobs) std::visit([this](auto& kind) { this->run(std::move(kind)); }, job);
  failures_.attempt([this] { look(); });
  if (TimePoint::clock::now() >= retry_at_) {
    store_.retry();
    retry_at_ = TimePoint::clock::now() + kRetryEvery;
  }
  if (!watches_all_) call_all(after_listing_);
  if (!must_list_) call_all(flushes_);
  return kPollEvery;
}

void StorePoller::run(const control::Erase& erase) {
  for (const ObjectRef& object : erase.objects) failures_.attempt([&] { store_.erase(object); });
}

void StorePoller::run(control::Watch watch) {
  must_list_ = watches_all_ = watch.all;
  if (watch.all) store_.offer_again();
}

void StorePoller::run(const control::Find& find) {
  for (const std::string& key : find.keys) {
    failures_.attempt([&] { store_.look_at(key); });
    if (find.for_removal) store_.allow_drop(key);
  }
  if (find.keys.empty() && !find.prefix) must_list_ = true;
  if (!find.prefix) return;
  store_.offer_again();
  failures_.attempt([&] {
    store_.look_at_all([&](const std::string& key) { return key.starts_with(*find.prefix); });
  });
}

bool StorePoller::needs_listing() {
  const Duration pause = TimePoint::clock::now() - listed_at_;
  if (must_list_ || (watches_all_ && pause >= kPausePerListingIfWatched * listing_took_))
    return true;
  const bool has_changed = store_.look_at_totals();
  return store_.has_reported_any() && pause >= kPausePerListing * listing_took_ &&
         pause >= (has_changed ? kLeastPauseIfChanged : kLeastPause);
}

void StorePoller::look() {
  if (!needs_listing()) return;
  const TimePoint began_at = TimePoint::clock::now();
  store_.look_at_all([this](const std::string& /*key*/) { return watches_all_; });
  must_list_ = false;
  listed_at_ = TimePoint::clock::now();
  listing_took_ = listed_at_ - began_at;
  call_all(after_listing_);
}

}  // namespace sluice::worker
