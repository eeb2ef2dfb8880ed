#pragma once

#include <functional>
#include <mutex>
#include <variant>
#include <vector>

#include "base/periodic_thread.h"
#include "worker/store/own/tracked_store.h"

namespace sluice::worker {

// Looks at an own store from time to time, and carries out the coordinator's commands on it. It has
// a thread for that, because the application's code may take any time. Thread-safe.
class StorePoller {
 public:
  // Is called once the earlier jobs are done.
  struct Flush {
    std::function<void()> then;
  };

  // Is called once what the store holds now has been reported, if all of it is being watched. It
  // does not bring the next listing forward.
  struct AfterListing {
    std::function<void()> then;
  };

  using Job = std::variant<control::Erase, control::Watch, control::Find, Flush, AfterListing>;

  StorePoller(TrackedStore& store, FailureLog& failures);

  void add(Job job);

 private:
  Duration poll();
  void run(const control::Erase& erase);
  void run(control::Watch watch);
  void run(const control::Find& find);
  void run(Flush flush) { flushes_.push_back(std::move(flush.then)); }
  void run(AfterListing job) { after_listing_.push_back(std::move(job.then)); }
  // Reports the totals, unless a listing is about to.
  [[nodiscard]] bool needs_listing();
  void look();

  TrackedStore& store_;
  FailureLog& failures_;

  std::mutex mutex_;
  std::vector<Job> jobs_;

  // Only the thread uses these.
  bool watches_all_ = false;
  // No flush ends until a listing has succeeded, so that a leaver is not taken for empty.
  bool must_list_ = false;
  TimePoint listed_at_ = kLongAgo;
  Duration listing_took_{};
  TimePoint retry_at_ = kLongAgo;
  std::vector<std::function<void()>> flushes_;
  std::vector<std::function<void()>> after_listing_;

  PeriodicThread thread_;
};

}  // namespace sluice::worker
