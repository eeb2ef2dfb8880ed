#include "worker/store/memory/log.h"

#include <algorithm>
#include <bit>

#include <boost/pool/pool_alloc.hpp>

#include "worker/store/memory/heap_allocator.h"

namespace sluice::worker {
namespace {

constexpr std::size_t kKiB = 1024;
constexpr std::size_t kRankSteps = 64;
constexpr std::size_t kLongestSmallRecord =
    Log::kSmallPayload + kMaxKeyBytes + (2 * sizeof(Record));

}  // namespace

Segment::Segment(std::shared_ptr<Source> source, std::size_t size) : source_(std::move(source)) {
  if (std::byte* const data = source_->allocator->allocate(size)) bytes_ = {data, size};
  source_->bytes += bytes_.size();
}

Segment::~Segment() {
  if (!bytes_.empty()) source_->allocator->deallocate(bytes_.data(), bytes_.size());
  source_->bytes -= bytes_.size();
}

// An application's own allocator gets every payload by itself, as its interface promises.
Log::Log(std::uint64_t limit, const std::shared_ptr<Allocator>& allocator)
    : huge_pages_(dynamic_cast<HugePageAllocator*>(allocator.get())) {
  if (huge_pages_ != nullptr) {
    source_->allocator = allocator;
    largest_small_payload_ = kSmallPayload;
    small_.segment_bytes = kHugePage;
    // Longer segments lose less at their ends, but take more working space.
    large_.segment_bytes =
        std::clamp<std::size_t>(std::bit_floor(limit / 64), 2 * kHugePage, 2 * Record::kLongest);
  } else {
    source_->allocator = std::make_shared<HeapAllocator>();
    largest_small_payload_ = allocator ? 0 : 2 * kKiB;
    small_.segment_bytes = 64 * kKiB;
  }
}

bool Log::packs(const ObjectInfo& object) const {
  if (object.size <= largest_small_payload_) return true;
  if (object.size >= large_.segment_bytes / 2) return false;
  // A payload that fills several huge pages wastes nothing by itself, and then never has to move.
  const bool fills_pages = object.size >= 4 * kHugePage &&
                           round_up(object.size, kHugePage) - object.size <= object.size / 32;
  return !fills_pages && Record::length_for(object, object.size) <= large_.segment_bytes / 2;
}

bool Log::has_room_in_head(std::size_t length) const {
  const Segment* const head = (length <= kLongestSmallRecord ? small_ : large_).segment.get();
  return head != nullptr && head->used_ + length <= head->bytes_.size();
}

std::optional<Log::Space> Log::append(std::size_t length, Lock& lock) {
  Head& head = length <= kLongestSmallRecord ? small_ : large_;
  if (!has_room_in_head(length)) {
    lock.unlock();
    const std::scoped_lock opening(opening_);
    lock.lock();
    if (!has_room_in_head(length) && !open(head, lock)) return std::nullopt;
  }
  Segment& segment = *head.segment;
  Space space{head.segment, segment.bytes_.subspan(segment.used_, length)};
  segment.used_ += length;
  segment.live_ += length;
  ++segment.writers_;
  live_ += length;
  return space;
}

void Log::end_write(Segment& segment) {
  SLUICE_CHECK(segment.writers_ > 0);
  --segment.writers_;
}

void Log::release(Segment& segment, std::size_t length) {
  SLUICE_CHECK(segment.live_ >= length);
  const Rank before = rank_of(segment);
  segment.live_ -= length;
  live_ -= length;
  if (!segment.is_sealed_) return;
  garbage_ += length;
  if (segment.live_ == 0) {
    sealed_.erase(before);
    remove(segment);
  } else if (const Rank after = rank_of(segment); after != before) {
    auto node = sealed_.extract(before);
    node.value() = after;
    sealed_.insert(std::move(node));
  }
}

// A segment that has readers is freed only when they finish, and its records exist twice until
// then. Sends may never leave a segment alone, so a few such segments are compacted all the same.
std::shared_ptr<Segment> Log::sparsest(double most_live) const {
  const bool may_have_readers = source_->bytes < segment_bytes_ + (working_space() / 3);
  for (const auto& [steps, id] : sealed_) {
    if (static_cast<double>(steps + 1) > most_live * kRankSteps) break;
    const std::shared_ptr<Segment>& segment = segments_[id];
    if (segment->writers_ == 0 && (may_have_readers || segment.use_count() == 1)) return segment;
  }
  return nullptr;
}

void Log::seal_sparse_heads(Lock& lock) {
  for (Head* const head : {&small_, &large_}) {
    const Segment* const segment = head->segment.get();
    if (segment != nullptr && segment->used_ >= kHugePage && segment->live_ < segment->used_ / 2) {
      seal(*head, lock);
    }
  }
}

Log::Rank Log::rank_of(const Segment& segment) {
  return {segment.live_ * kRankSteps / segment.used_, segment.id_};
}

bool Log::open(Head& head, Lock& lock) {
  if (head.segment) seal(head, lock);
  lock.unlock();
  // Every read changes a segment's reference count, and a pool keeps those on few pages.
  auto segment = std::allocate_shared<Segment>(boost::fast_pool_allocator<Segment>(), source_,
                                               head.segment_bytes);
  lock.lock();
  if (segment->bytes_.empty()) return false;
  if (free_ids_.empty()) {
    if (segments_.size() == Record::kMostSegments) return false;
    free_ids_.push_back(static_cast<SegmentId>(segments_.size()));
    segments_.emplace_back();
  }
  segment->id_ = free_ids_.back();
  free_ids_.pop_back();
  segment_bytes_ += head.segment_bytes;
  segments_[segment->id_] = segment;
  head.segment = std::move(segment);
  head.is_used = true;
  return true;
}

void Log::seal(Head& head, Lock& lock) {
  std::shared_ptr<Segment> segment = std::move(head.segment);
  segment->is_sealed_ = true;
  garbage_ += segment->used_ - segment->live_;
  if (segment->live_ == 0) {
    remove(*segment);
  } else {
    sealed_.insert(rank_of(*segment));
  }
  lock.unlock();
  if (huge_pages_ != nullptr) huge_pages_->trim(segment->bytes_, segment->used_);
  segment.reset();
  lock.lock();
}

void Log::remove(const Segment& segment) {
  garbage_ -= segment.used_;
  segment_bytes_ -= segment.bytes_.size();
  free_ids_.push_back(segment.id_);
  segments_[segment.id_].reset();
}

}  // namespace sluice::worker
