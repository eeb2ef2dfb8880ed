#include "worker/store/memory/contents.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace sluice::worker {
namespace {

// The store's part of the 32 MiB that the bound adds. The program's code and buffers take the rest.
constexpr std::uint64_t kFixedAllowance = std::uint64_t{4} << 20U;
// A block, its shared pointer's counts, and the heap's rounding of both allocations.
constexpr std::uint64_t kBlockOverhead = 80;
// What a leaver keeps for each object that it has sent.
constexpr std::uint64_t kLeaverOverhead = 8;

std::uint64_t header_bytes_of(const Record& record) {
  return record.is_indirect() ? record.length() + kBlockOverhead
                              : record.length() - record.value().size();
}

std::uint64_t large_bytes_of(std::uint64_t size) { return size > Log::kSmallPayload ? size : 0; }

std::uint64_t minus(std::uint64_t a, std::uint64_t b) { return a - std::min(a, b); }

}  // namespace

Block::Block(std::shared_ptr<Allocator> allocator, std::size_t size)
    : allocator_(std::move(allocator)) {
  if (std::byte* const data = allocator_->allocate(size)) bytes_ = {data, size};
}

Block::~Block() {
  if (!bytes_.empty()) allocator_->deallocate(bytes_.data(), bytes_.size());
}

Block& Block::of(const Record& record) {
  void* address = nullptr;
  std::memcpy(static_cast<void*>(&address), record.value().data(), sizeof(address));
  return *static_cast<Block*>(address);
}

Contents::~Contents() {
  if (blocks_ == 0) return;
  for (std::size_t table = 0; table < Index::kTables; ++table) {
    index.for_each_in(table, [](const Record& record) {
      if (record.is_indirect()) std::exchange(Block::of(record).self, nullptr);
    });
  }
}

bool Contents::insert(const Record& record, const std::shared_ptr<Block>& block) {
  if (!index.insert(record)) return false;
  if (block) {
    block->self = block;
    ++blocks_;
  }
  const std::uint64_t size = payload_of(record).size();
  payload_bytes_ += size;
  large_bytes_ += large_bytes_of(size);
  header_bytes_ += header_bytes_of(record);
  return true;
}

std::pair<std::shared_ptr<Segment>, std::shared_ptr<Block>> Contents::erase(const Record& record) {
  const std::uint64_t size = payload_of(record).size();
  payload_bytes_ -= size;
  large_bytes_ -= large_bytes_of(size);
  header_bytes_ -= header_bytes_of(record);
  std::shared_ptr<Block> block;
  if (record.is_indirect()) {
    block = std::move(Block::of(record).self);
    --blocks_;
  }
  index.erase(record);
  std::shared_ptr<Segment> segment = log.segment_of(record);
  log.release(*segment, record.length());
  return {std::move(segment), std::move(block)};
}

std::optional<Contents::Copy> Contents::copy(const Record& record, Log::Lock& lock) {
  std::optional<Log::Space> space = log.append(record.length(), lock);
  if (!space) return std::nullopt;
  lock.unlock();
  const Record& written = record.copy_to(space->bytes, space->segment->id());
  lock.lock();
  return Copy{std::move(*space), &written};
}

std::uint64_t Contents::record_bytes() const { return header_bytes_ + index.bytes(); }

std::uint64_t Contents::bound() const {
  return minus(limit_ + (limit_ / 20 * 3) + kFixedAllowance, index.size() * kLeaverOverhead);
}

bool Contents::exceeds_bound() const { return payload_bytes_ + record_bytes() > bound(); }

std::uint64_t Contents::excess_garbage() const {
  const std::uint64_t taken = limit_ + record_bytes() + (large_bytes_ / 16) + log.working_space();
  // With less garbage than this, compaction would copy over 32 bytes for each that it frees.
  const std::uint64_t least = log.live() / 32;
  return minus(log.garbage(), std::max(least, minus(bound(), taken)));
}

bool Contents::compact(Log::Lock& lock) {
  if (is_compacting_) {
    compacted_.wait(lock);
    return true;
  }
  std::shared_ptr<Segment> segment = log.sparsest(excess_garbage() > 0 ? 0.99 : 0.5);
  if (!segment) return false;
  is_compacting_ = true;
  const bool is_empty = evacuate(*segment, lock);
  lock.unlock();
  segment.reset();
  lock.lock();
  is_compacting_ = false;
  compacted_.notify_all();
  return is_empty;
}

// The lock is held for one lookup at a time, and never for a copy. A record may therefore be erased
// while it is copied, and then the copy is garbage too.
bool Contents::evacuate(Segment& segment, Log::Lock& lock) {
  for (std::span<const std::byte> rest = segment.records(); segment.has_live_records();) {
    const Record& record = Record::last_in(rest);
    rest = rest.first(rest.size() - record.length());
    if (index.find(record.key(), record.version()) != &record) {
      lock.unlock();
      lock.lock();
      continue;
    }
    const std::optional<Copy> moved = copy(record, lock);
    if (!moved) return false;
    Segment& head = *moved->space.segment;
    log.end_write(head);
    log.release(index.replace(record, *moved->record) ? segment : head, record.length());
  }
  return true;
}

}  // namespace sluice::worker
