#include "worker/store/bucket/read_ahead.h"

#include <mutex>
#include <unordered_map>

namespace sluice::bucket {
namespace {

constexpr std::uint64_t kMostBytesReadAhead = std::uint64_t{256} << 20U;

}  // namespace

struct ReadAhead::Segment {
  std::uint64_t single_reads = 0;
  // Both are set when it is read, and the objects are added as they arrive intact.
  std::uint64_t bytes = 0;
  std::shared_ptr<std::byte[]> memory;
  std::unordered_map<ObjectRef, std::span<const std::byte>> objects;
  TimePoint used_at;
};

struct ReadAhead::Table {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<Segment>> segments;
  std::uint64_t bytes = 0;
};

ReadAhead::ReadAhead(Catalog& catalog) : catalog_(catalog), table_(std::make_shared<Table>()) {}

std::optional<transfer::Payload> ReadAhead::find(const ParkedObject& parked) {
  if (parked.object.size >= kBytesWorthARequest) return {};
  const std::scoped_lock lock(table_->mutex);
  std::shared_ptr<Segment>& segment = table_->segments[parked.segment];
  if (!segment) segment = std::make_shared<Segment>();
  segment->used_at = std::chrono::steady_clock::now();
  if (const auto it = segment->objects.find(ref_of(parked.object)); it != segment->objects.end()) {
    return transfer::Payload{parked.object, {it->second}, segment->memory};
  }
  if (segment->memory || ++segment->single_reads < 2) return {};

  const std::vector<ParkedObject> objects = catalog_.list(parked.segment);
  std::uint64_t bytes = 0;
  for (const ParkedObject& one : objects) bytes += one.object.size;
  const bool pays = bytes <= segment->single_reads * kBytesWorthARequest;
  if (pays && table_->bytes + bytes <= kMostBytesReadAhead) start(objects, bytes, segment);
  return {};
}

// An object that does not arrive intact is left to a single read, which reports the cause.
void ReadAhead::start(const std::vector<ParkedObject>& objects, std::uint64_t bytes,
                      const std::shared_ptr<Segment>& segment) {
  table_->bytes += segment->bytes = bytes;
  segment->memory = std::make_shared<std::byte[]>(bytes);
  std::span<std::byte> free(segment->memory.get(), bytes);
  std::vector<Download> downloads;
  for (const ParkedObject& one : objects) {
    downloads.push_back({one, free.first(one.object.size), segment->memory});
    free = free.subspan(one.object.size);
  }
  catalog_.download(std::move(downloads),
                    [table = table_, segment](const auto& intact, const auto&) {
                      const std::scoped_lock lock(table->mutex);
                      for (const Download& one : intact)
                        segment->objects[ref_of(one.parked.object)] = one.into;
                    });
}

void ReadAhead::forget_unused_since(TimePoint time) {
  const std::scoped_lock lock(table_->mutex);
  std::erase_if(table_->segments, [&](const auto& entry) {
    if (entry.second->used_at >= time) return false;
    table_->bytes -= entry.second->bytes;
    return true;
  });
}

}  // namespace sluice::bucket
