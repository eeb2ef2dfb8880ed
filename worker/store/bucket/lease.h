#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "base/periodic_thread.h"
#include "worker/store/bucket/format.h"
#include "worker/store/bucket/s3.h"

namespace sluice::bucket {

// The sole right to a prefix. Thread-safe.
//
// The owner reads the lease every second. A newcomer writes its own id there as the challenger, and
// takes the prefix unless the owner clears that within kTakenOverAfter. Every write is conditional,
// so only one of them can win, and no clocks are compared. A calm owner writes nothing, which costs
// a twelfth of what renewals would, and makes no versions in a bucket that keeps them.
class Lease {
 public:
  static constexpr std::chrono::seconds kTakenOverAfter{4};

  // Blocks until it owns the prefix. Throws Errc::refused if a live process does.
  Lease(S3& s3, Logger log);
  // Frees the prefix, and leaves only the tombstones there.
  ~Lease();

  // Throws Error unless nobody can have taken the prefix over by now. Call it before each deletion.
  void confirm(const std::stop_token& stop);
  [[nodiscard]] bool is_lost() const { return is_lost_; }
  // Why the latest poll has failed, or an empty text.
  [[nodiscard]] std::string failure() const;

  // The lease holds the tombstones, so that they pass to the next owner.
  [[nodiscard]] Tombstones tombstones() const;
  void set_tombstones(const Tombstones& tombstones, const std::stop_token& stop);

 private:
  struct Stored {
    LeaseRecord record;
    // Empty if there is no lease.
    std::string etag;
  };

  [[nodiscard]] Stored read(const std::stop_token& stop);
  bool write(const LeaseRecord& record, const std::string& etag, const std::stop_token& stop);
  void acquire();
  void assert_ownership(const std::stop_token& stop);
  Duration poll(const std::stop_token& stop);

  S3& s3_;
  Logger log_;
  // Held during requests, so that they see each other's writes.
  mutable std::mutex mutex_;
  LeaseRecord own_;
  // When the latest request began that showed the lease to be this process's, and unchallenged.
  std::atomic<TimePoint> confirmed_at_{kLongAgo};
  std::atomic<bool> is_lost_ = false;
  mutable std::mutex failure_mutex_;
  std::string failure_;
  std::optional<PeriodicThread> poller_;
};

}  // namespace sluice::bucket
