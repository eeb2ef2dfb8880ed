#include "worker/store/bucket/upload.h"

#include <algorithm>
#include <atomic>

#include "worker/store/bucket/format.h"

namespace sluice::bucket {
namespace {

// A request of this size takes about 0.1 s on S3. It thus costs little beside its payload, and
// little is lost with it when the machine dies.
constexpr std::uint64_t kRequestBytes = std::uint64_t{8} << 20U;
// An upload in parts takes four more requests, which do not pay for a smaller object.
constexpr std::uint64_t kLargestSinglePut = std::uint64_t{20} << 20U;
constexpr std::uint64_t kMostParts = 10'000;

transfer::Buffers buffers_of_payload(const transfer::Payload& payload) {
  transfer::Buffers buffers;
  for (const auto part : payload.parts) buffers.push_back(transfer::to_buffer(part));
  return buffers;
}

}  // namespace

struct Uploader::Segment {
  std::vector<transfer::Payload> objects;
  std::vector<IndexEntry> entries;
  std::uint64_t payload_bytes = 0;
  std::string name;

  [[nodiscard]] bool has_room_for(std::uint64_t size) const {
    return payload_bytes < kRequestBytes && payload_bytes + size <= kLargestSinglePut &&
           objects.size() < kMostSegmentObjects;
  }

  [[nodiscard]] std::string make_index() {
    for (std::size_t i = 0; i < objects.size(); ++i) {
      entries[i].checksum = transfer::checksum(buffers_of_payload(objects[i]));
    }
    return encode_index(entries);
  }

  // Returns that range of the objects' bytes, behind `index`.
  [[nodiscard]] transfer::Buffers body(std::string_view index, std::uint64_t offset,
                                       std::uint64_t size) const {
    transfer::Buffers all;
    for (const transfer::Payload& object : objects) {
      std::ranges::copy(buffers_of_payload(object), std::back_inserter(all));
    }
    std::span<iovec> rest = all;
    transfer::consume(rest, offset);
    transfer::Buffers buffers = transfer::first_bytes(rest, size);
    if (!index.empty()) buffers.insert(buffers.begin(), transfer::to_buffer(std::span(index)));
    return buffers;
  }

  void report(const OnSegment& on_segment) const {
    std::vector<ObjectRef> uploaded;
    uploaded.reserve(entries.size());
    for (const IndexEntry& entry : entries) uploaded.push_back(ref_of(entry.object));
    on_segment(name, std::move(uploaded));
  }
};

// The upload of a segment with one large object. The job that ends last completes it.
class Uploader::Multipart : public std::enable_shared_from_this<Multipart> {
 public:
  Multipart(Uploader& uploader, Segment segment, OnSegment on_segment)
      : uploader_(uploader),
        segment_(std::move(segment)),
        on_segment_(std::move(on_segment)),
        index_bytes_(index_bytes(segment_.entries)),
        part_bytes_(
            std::max(kRequestBytes, (index_bytes_ + segment_.payload_bytes) / kMostParts + 1)),
        etags_((index_bytes_ + segment_.payload_bytes - 1) / part_bytes_ + 1),
        parts_left_(etags_.size()) {}
  Multipart(const Multipart&) = delete;
  Multipart& operator=(const Multipart&) = delete;

  // A retried beginning may have left an upload behind even if this one is complete. If the
  // clean-up fails, the marker stays, and the prefix's owner does it.
  ~Multipart() {
    std::unique_lock lock(uploader_.mutex_);
    if (uploader_.unfinished_.erase(segment_.name) == 0) return;
    lock.unlock();
    uploader_.pool_.begin(0, {})->add(
        [&s3 = uploader_.s3_, name = segment_.name](const Control& control) {
          remove_marker(s3, name, control);
        });
  }

  // All parts are queued at once, so that earlier objects are saved before later ones.
  void start(Operation& operation) {
    for (std::size_t part = 0; part < etags_.size(); ++part) {
      operation.add([self = shared_from_this(), part](const Control& control) {
        self->put_part(part, control);
      });
    }
  }

 private:
  S3::Upload begin_once(const Control& control) {
    const std::scoped_lock lock(mutex_);
    if (upload_) return *upload_;
    if (failure_) throw Error(*failure_);
    std::unique_lock uploader_lock(uploader_.mutex_);
    uploader_.unfinished_.insert(segment_.name);
    uploader_lock.unlock();
    try {
      uploader_.put_marker(segment_.name, control);
      return upload_.emplace(uploader_.s3_.begin_upload(segment_.name, control));
    } catch (const Error& error) {
      failure_ = error;
      throw;
    }
  }

  void put_part(std::size_t part, const Control& control) {
    const S3::Upload upload = begin_once(control);
    const std::string index = part == 0 ? segment_.make_index() : "";
    const std::uint64_t offset = part == 0 ? 0 : part * part_bytes_ - index_bytes_;
    etags_[part] = uploader_.s3_.put_part(
        upload, part, segment_.body(index, offset, part_bytes_ - index.size()), control);
    if (--parts_left_ > 0) return;
    uploader_.s3_.complete_upload(upload, etags_, control);
    segment_.report(on_segment_);
  }

  Uploader& uploader_;
  Segment segment_;
  OnSegment on_segment_;
  std::uint64_t index_bytes_;
  std::uint64_t part_bytes_;
  std::vector<std::string> etags_;
  std::atomic<std::size_t> parts_left_;
  std::mutex mutex_;
  std::optional<S3::Upload> upload_;
  std::optional<Error> failure_;
};

void remove_marker(S3& s3, const std::string& segment, const Control& control) {
  s3.abort_uploads(segment, control);
  s3.remove(segment + std::string(kMarkerSuffix), control);
}

Uploader::Uploader(S3& s3, RequestPool& pool, std::string_view folder)
    : s3_(s3),
      pool_(pool),
      folder_(folder),
      refresher_(kMarkerRefreshedEvery,
                 [this](const std::stop_token& stop) { return refresh_markers(stop); }) {}

void Uploader::upload(Operation& operation, std::vector<transfer::Payload> objects,
                      const OnSegment& on_segment) {
  std::vector<Segment> segments;
  for (transfer::Payload& object : objects) {
    if (segments.empty() || !segments.back().has_room_for(object.info.size))
      segments.emplace_back();
    segments.back().payload_bytes += object.info.size;
    segments.back().entries.push_back({std::move(object.info)});
    segments.back().objects.push_back(std::move(object));
  }
  for (Segment& segment : segments) {
    segment.name = random_segment_name(folder_, index_bytes(segment.entries));
    if (segment.payload_bytes > kLargestSinglePut) {
      std::make_shared<Multipart>(*this, std::move(segment), on_segment)->start(operation);
      continue;
    }
    operation.add([this, on_segment, packed = std::move(segment)](const Control& control) mutable {
      const std::string index = packed.make_index();
      s3_.put(packed.name, packed.body(index, 0, packed.payload_bytes), control);
      packed.report(on_segment);
    });
  }
}

// The content is random, so that each write changes the ETag.
void Uploader::put_marker(const std::string& segment, const Control& control) {
  s3_.put(segment + std::string(kMarkerSuffix), buffers_of(std::to_string(random_id())), control);
}

Duration Uploader::refresh_markers(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (const std::string& segment : std::set(unfinished_)) {
    if (!unfinished_.contains(segment)) continue;
    lock.unlock();
    try {
      put_marker(segment, {stop});
    } catch (const Error&) {
      break;  // The uploads' own requests meet the same failure, and report it.
    }
    lock.lock();
  }
  return kMarkerRefreshedEvery;
}

}  // namespace sluice::bucket
