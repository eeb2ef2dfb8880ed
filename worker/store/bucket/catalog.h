#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "worker/store/bucket/bucket.h"
#include "worker/store/bucket/download.h"
#include "worker/store/bucket/index.h"
#include "worker/store/bucket/lease.h"

namespace sluice::bucket {

// The owner of a prefix. It knows what is parked there, writes erasures down, and deletes what is
// no longer needed. It uploads no object: workers do, and it reads the index of each new segment
// from the store, so it never reports an object that is not there. Thread-safe.
class Catalog {
 public:
  // Called on any thread, under the catalog's lock, so that no report trails an erasure's flush.
  struct Listener {
    // `send` is 0 for a segment that nobody has announced, such as one of a solo drain.
    std::function<void(std::vector<ObjectInfo>, CommandId send)> on_stored;
    // The object is missing or has failed its checksum, and is gone.
    std::function<void(ObjectRef)> on_damaged;
  };

  using Done = std::function<void(std::optional<Error>)>;

  // Blocks until it has checked the permissions, has the lease, and knows what is parked. Throws
  // Error if it cannot.
  Catalog(Access access, std::string_view folder, Logger log);
  // Writes the last erasures, and frees the prefix.
  ~Catalog();

  // Replaces the listener. After an empty one, no open flush is answered.
  void listen(Listener listener);

  // A worker has uploaded this segment.
  void adopt(const std::string& segment, CommandId send);
  // A worker may have left segments or unfinished uploads behind.
  void scan_soon();

  void erase(const ObjectRef& object);
  // A version of the key below `floor` may be on its way here, and must never count.
  void add_tombstone(const std::string& key, std::uint64_t floor);
  // Calls `then`, on another thread, once earlier erasures and tombstones are in the bucket, or
  // with the reason why they are not yet. They are tried again until they are.
  void flush(std::function<void(const std::string& error)> then);

  // Damage gives Errc::corrupt, and the object is then dropped.
  void read(const Download& object, Done done);
  // Reads once, and drops nothing.
  void download(std::vector<Download> objects, const OnDownloaded& on_downloaded);

  [[nodiscard]] std::optional<ParkedObject> find(const ObjectRef& object) const;
  [[nodiscard]] std::vector<ObjectInfo> list() const;
  [[nodiscard]] std::vector<ParkedObject> list(const std::string& segment) const;
  // New versions must be above this, or a tombstone would hide them.
  [[nodiscard]] std::uint64_t highest_floor() const;
  [[nodiscard]] const BucketAddress& address() const { return bucket_.s3.address(); }
  // Why the store cannot be reached, or an empty text.
  [[nodiscard]] std::string failure() const { return lease_.failure(); }
  // Another fleet has the prefix now, so nothing more is deleted.
  [[nodiscard]] bool has_lost_prefix() const { return lease_.is_lost(); }

 private:
  using Listing = std::map<std::string, std::string>;

  struct Marker {
    std::string etag;
    TimePoint changed_at;
  };

  void start_loading(Operation& operation, const std::string& segment, bool has_list,
                     CommandId send);
  void load(const std::string& segment, bool has_list, const Control& control);

  void read(const Download& object, Done done, int attempt);
  void drop_damaged(const ParkedObject& parked);

  // These two need the lock.
  void report_damage(const std::vector<ObjectRef>& objects, const std::string& segment);
  void wake_writer();

  [[nodiscard]] bool has_segment(const std::string& segment) const;
  void scan(const std::stop_token& stop);
  [[nodiscard]] std::vector<std::string> stale_markers(const Listing& listing);
  Duration scan_periodically(const std::stop_token& stop);

  void write_changes(const std::stop_token& stop);
  void write(const Index::Change& change, const Control& control);
  Duration write_periodically(const std::stop_token& stop);

  Logger log_;
  // The lease outlives the bucket's operations, so it has connections of its own.
  S3 lease_s3_;
  Lease lease_;

  mutable std::mutex mutex_;
  Listener listener_;
  Index index_;
  // The segments whose indexes are being read, each with the send that has announced it.
  std::map<std::string, CommandId> loading_;
  // Segments with a damaged index. Each is logged once, and left for a person to look at.
  std::set<std::string> unreadable_;
  bool tombstones_changed_ = false;
  std::vector<std::function<void(const std::string&)>> flushes_;
  Duration scan_pause_;
  // The threads are ending, so they must not be woken.
  bool is_closing_ = false;

  // Only scans use this.
  std::map<std::string, Marker> markers_;

  Bucket bucket_;
  // The read of a large object must not delay the indexes that a drain waits for.
  RequestPool reads_;
  std::optional<PeriodicThread> writer_;
  std::optional<PeriodicThread> scanner_;
};

}  // namespace sluice::bucket
