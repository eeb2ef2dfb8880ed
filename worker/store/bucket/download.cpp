#include "worker/store/bucket/download.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <tuple>

namespace sluice::bucket {
namespace {

constexpr std::uint64_t kRangeBytes = std::uint64_t{8} << 20U;

// Objects of one segment that are read as one stretch of bytes.
class Stretch {
 public:
  Stretch(S3& s3, OnDownloaded on_downloaded) : s3_(s3), on_downloaded_(std::move(on_downloaded)) {}

  [[nodiscard]] bool is_continued_by(const ParkedObject& next) const {
    return next.segment == first().segment && next.offset >= end_ &&
           next.offset - end_ <= kBytesWorthARequest && size() < kRangeBytes;
  }

  void append(Download object) {
    if (!objects_.empty()) buffers_.push_back({nullptr, object.parked.offset - end_});
    buffers_.push_back(transfer::to_buffer(object.into));
    end_ = object.parked.offset + object.into.size();
    objects_.push_back(std::move(object));
  }

  static void start(const std::shared_ptr<Stretch>& stretch, Operation& operation) {
    // A stretch of several objects has gaps, which only one request can skip.
    const std::uint64_t size = stretch->size();
    const std::uint64_t step = stretch->objects_.size() > 1 ? size + 1 : kRangeBytes;
    const std::uint64_t ranges = std::max<std::uint64_t>(1, (size + step - 1) / step);
    stretch->ranges_left_ = ranges;
    for (std::uint64_t range = 0; range < ranges; ++range) {
      operation.add([stretch, offset = range * step, step](const Control& control) {
        stretch->read(offset, step, control);
      });
    }
  }

 private:
  [[nodiscard]] const ParkedObject& first() const { return objects_.front().parked; }
  [[nodiscard]] std::uint64_t size() const { return end_ - first().offset; }

  void read(std::uint64_t offset, std::uint64_t most, const Control& control) {
    transfer::Buffers into = buffers_;
    if (objects_.size() == 1) {
      into = {transfer::to_buffer(
          objects_.front().into.subspan(offset, std::min(most, size() - offset)))};
    }
    try {
      s3_.read(first().segment, first().offset + offset, std::move(into), control);
    } catch (const Error& error) {
      // The checksums show which objects the missing bytes belong to.
      if (error.code() != Errc::not_found && error.code() != Errc::corrupt) throw;
    }
    if (--ranges_left_ == 0) report();
  }

  void report() {
    std::vector<Download> intact;
    std::vector<Download> damaged;
    for (Download& object : objects_) {
      const bool matches = transfer::checksum(std::array{transfer::to_buffer(object.into)}) ==
                           object.parked.checksum;
      (matches ? intact : damaged).push_back(std::move(object));
    }
    on_downloaded_(std::move(intact), std::move(damaged));
  }

  S3& s3_;
  OnDownloaded on_downloaded_;
  std::vector<Download> objects_;
  transfer::Buffers buffers_;
  std::uint64_t end_ = 0;
  std::atomic<std::uint64_t> ranges_left_ = 0;
};

}  // namespace

void download(S3& s3, Operation& operation, std::vector<Download> objects,
              const OnDownloaded& on_downloaded) {
  std::ranges::sort(objects, {}, [](const Download& one) {
    return std::tie(one.parked.segment, one.parked.offset, one.parked.object.size);
  });
  std::vector<std::shared_ptr<Stretch>> stretches;
  for (Download& object : objects) {
    if (stretches.empty() || !stretches.back()->is_continued_by(object.parked)) {
      stretches.push_back(std::make_shared<Stretch>(s3, on_downloaded));
    }
    stretches.back()->append(std::move(object));
  }
  for (const auto& stretch : stretches) Stretch::start(stretch, operation);
}

}  // namespace sluice::bucket
