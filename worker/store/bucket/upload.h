#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/periodic_thread.h"
#include "transfer/data/objects.h"
#include "worker/store/bucket/operation.h"
#include "worker/store/bucket/s3.h"

namespace sluice::bucket {

// An uploader rewrites the marker of each unfinished upload this often. One that has not changed
// for much longer is therefore a dead uploader's.
inline constexpr std::chrono::seconds kMarkerRefreshedEvery{3};

// Aborts whatever upload of the segment is unfinished, and then deletes its marker.
void remove_marker(S3& s3, const std::string& segment, const Control& control);

// Writes segments, straight from the objects' memory. Thread-safe. It must outlive the pool.
class Uploader {
 public:
  // The store has acknowledged the segment, with its index and these objects.
  using OnSegment = std::function<void(const std::string& name, std::vector<ObjectRef>)>;

  Uploader(S3& s3, RequestPool& pool, std::string_view folder);

  void upload(Operation& operation, std::vector<transfer::Payload> objects,
              const OnSegment& on_segment);

 private:
  struct Segment;
  class Multipart;

  void put_marker(const std::string& segment, const Control& control);
  Duration refresh_markers(const std::stop_token& stop);

  S3& s3_;
  RequestPool& pool_;
  std::string folder_;
  std::mutex mutex_;
  std::set<std::string> unfinished_;
  PeriodicThread refresher_;
};

}  // namespace sluice::bucket
