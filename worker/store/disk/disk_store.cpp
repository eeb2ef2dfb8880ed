#include "worker/store/disk/disk_store.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <set>

#include "base/batch_thread.h"
#include "base/format.h"
#include "sluice/error.h"
#include "worker/store/disk/segment.h"

namespace sluice::parking {
namespace {

using namespace std::chrono_literals;
using transfer::Origin;
using transfer::Slot;

// A larger object is checked in the background, because it would block an engine thread for too
// long.
constexpr std::uint64_t kLargestCheckedInline = std::uint64_t{64} << 20U;
constexpr Duration kWaitForCheck = 1s;
constexpr Duration kCheckLifetime = 1min;

TimePoint now() { return std::chrono::steady_clock::now(); }

// One record, shared by the index, its slot and its readers.
struct Entry {
  Entry(std::shared_ptr<Segment> in, Record at, std::shared_ptr<std::atomic<std::uint64_t>> sum)
      : segment(std::move(in)), record(std::move(at)), used(std::move(sum)) {
    *used += record.object.size;
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    stop_counting();
    if (!has_header) segment->release(record.offset);
  }

  void stop_counting() {
    if (const auto sum = std::exchange(used, nullptr)) *sum -= record.object.size;
  }
  [[nodiscard]] std::span<std::byte> payload() const {
    return segment->bytes(record.payload_offset(), record.object.size);
  }
  [[nodiscard]] bool is_intact() const {
    return segment->page_in(record.payload_offset(), record.object.size) &&
           checksum_of(payload()) == record.payload_checksum;
  }
  void write_head() {
    const auto head = encode_head(record, segment->id());
    std::ranges::copy(head, segment->bytes(record.offset, head.size()).begin());
    has_header = true;
  }
  void clear_head() {
    if (segment->page_in(record.offset, kHeaderBytes)) {
      std::ranges::fill(segment->bytes(record.offset, kHeaderBytes), std::byte{});
    }
    has_header = false;
  }

  std::shared_ptr<Segment> segment;
  Record record;
  std::shared_ptr<std::atomic<std::uint64_t>> used;
  // Whether the record has a header on disk. If so, its extent must outlive this entry.
  bool has_header = false;
  // The latest check of a large object. Guarded by the store's lock.
  std::shared_future<bool> check;
  TimePoint check_expires_at;
};

using Entries = std::vector<std::shared_ptr<Entry>>;

struct Write {
  std::vector<Slot> arrived;
  Origin origin;
  std::shared_ptr<Entry> erased;
  std::function<void()> then;
};

void sync_segments(const Entries& entries) {
  std::set<const Segment*> segments;
  for (const auto& entry : entries) segments.insert(entry->segment.get());
  for (const Segment* segment : segments) segment->sync();
}

}  // namespace

class DiskStore::Impl {
 public:
  Impl(const std::string& folder, std::uint64_t limit, Listener listener, Logger log)
      : folder_(std::make_shared<Folder>(folder)),
        limit_(limit),
        listener_(std::move(listener)),
        log_(std::move(log)) {
    for (const SegmentId id : folder_->segments()) load(id);
    log_(LogLevel::info, "{} has {} parked objects, {}", printable(folder), index_.size(),
         format_size(*used_));
    if (const std::uint64_t free = folder_->free_bytes(); free < room()) {
      log_(LogLevel::warning, "the disk of {} has only {} free, less than the {} left to park",
           printable(folder), format_size(free), format_size(room()));
    }
  }

  std::optional<transfer::Payload> open(const ObjectRef& object) {
    std::shared_ptr<Entry> entry = find(object.key, object.version);
    if (!entry) return std::nullopt;
    const bool large = entry->record.object.size > kLargestCheckedInline;
    if (!(large ? check_in_background(entry) : check(*entry))) return std::nullopt;
    return transfer::Payload{entry->record.object, {entry->payload()}, std::move(entry)};
  }

  bool holds(const ObjectRef& object) const { return find(object.key, object.version) != nullptr; }

  std::optional<Slot> reserve(const ObjectInfo& object) {
    if (auto held = find(object.key, object.version)) {
      return Slot{.info = held->record.object, .owner = std::move(held), .complete = true};
    }
    const std::scoped_lock lock(append_mutex_);
    if (object.size > room()) return std::nullopt;
    try {
      auto entry = append(object);
      return Slot{object, entry->payload(), std::move(entry)};
    } catch (const Error& error) {
      if (now() >= next_error_log_at_) {
        next_error_log_at_ = now() + 10s;
        log_(LogLevel::error, "the parking disk {}; what is parked stays: {}",
             error.code() == Errc::no_room ? "is full" : "takes no more", error.what());
      }
      return std::nullopt;
    }
  }

  bool erase(const std::string& key, std::uint64_t version) {
    const std::scoped_lock lock(mutex_);
    auto node = index_.extract({version, key});
    if (!node) return false;
    node.mapped()->stop_counting();
    writes.add({.erased = std::move(node.mapped())});
    return true;
  }

  std::vector<ObjectInfo> list() const {
    const std::scoped_lock lock(mutex_);
    std::vector<ObjectInfo> objects;
    objects.reserve(index_.size());
    for (const auto& [name, entry] : index_) objects.push_back(entry->record.object);
    return objects;
  }

 private:
  // An object's version, and a view of the key that its entry owns.
  using Name = std::pair<std::uint64_t, std::string_view>;

  [[nodiscard]] std::uint64_t room() const { return limit_ - std::min(limit_, used_->load()); }

  std::shared_ptr<Entry> find(const std::string& key, std::uint64_t version) const {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find({version, key});
    return found == index_.end() ? nullptr : found->second;
  }

  // A second copy of a version is dropped.
  void add_to_index(const std::shared_ptr<Entry>& entry) {
    const ObjectInfo& object = entry->record.object;
    std::unique_lock lock(mutex_);
    if (index_.try_emplace({object.version, object.key}, entry).second) return;
    lock.unlock();
    entry->clear_head();
  }

  void load(SegmentId id) {
    Scan scan;
    const auto segment = Segment::load(folder_, id, scan);
    if (scan.damaged > 0) {
      log_(LogLevel::error, "{} has {} damaged records, which are skipped",
           printable(folder_->path_of(id)), scan.damaged);
    }
    for (Record& record : scan.records) {
      const auto entry = std::make_shared<Entry>(segment, std::move(record), used_);
      entry->has_header = true;
      add_to_index(entry);
    }
  }

  std::shared_ptr<Entry> append(const ObjectInfo& object) {
    const std::uint64_t bytes = record_bytes(object);
    std::shared_ptr<Segment> segment = growing_.lock();
    std::optional<std::uint64_t> offset = segment ? segment->append(bytes) : std::nullopt;
    if (!offset) {
      growing_ = segment = Segment::create(folder_, std::max(bytes, kSegmentBytes));
      offset = segment->append(bytes);
    }
    return std::make_shared<Entry>(std::move(segment), Record{object, offset.value()}, used_);
  }

  bool check(const Entry& entry) {
    if (entry.is_intact()) return true;
    const ObjectInfo& object = entry.record.object;
    if (erase(object.key, object.version)) {
      log_(LogLevel::error, "the parked copy of \"{}\" in {} is damaged, and is not served",
           printable(object.key), printable(folder_->path_of(entry.segment->id())));
      listener_.on_damaged({object.key, object.version});
    }
    return false;
  }

  bool check_in_background(const std::shared_ptr<Entry>& entry) {
    std::unique_lock lock(mutex_);
    if (now() >= entry->check_expires_at) {
      const auto result = std::make_shared<std::promise<bool>>();
      entry->check = result->get_future();
      entry->check_expires_at = TimePoint::max();
      checks_.add([this, entry, result] {
        result->set_value(check(*entry));
        const std::scoped_lock relock(mutex_);
        entry->check_expires_at = now() + kCheckLifetime;
      });
    }
    const std::shared_future<bool> pending = entry->check;
    lock.unlock();
    return pending.wait_for(kWaitForCheck) == std::future_status::ready && pending.get();
  }

  void write(std::vector<Write>& batch) {
    Entries fresh;
    Entries erased;
    for (Write& item : batch) {
      if (item.erased) erased.push_back(std::move(item.erased));
      for (const Slot& slot : item.arrived) {
        if (!slot.complete) fresh.push_back(std::static_pointer_cast<Entry>(slot.owner));
      }
    }
    try {
      persist(fresh, std::move(erased));
    } catch (const Error& error) {
      log_(LogLevel::error, "{} objects are not parked: {}", fresh.size(), error.what());
      for (const auto& entry : fresh) entry->clear_head();
    }
    fresh.clear();
    for (Write& item : batch) {
      report(std::exchange(item.arrived, {}), item.origin);
      if (item.then) item.then();
    }
  }

  // Payloads reach the disk before their headers, so that a header always stands for a whole
  // object.
  void persist(const Entries& fresh, Entries changed) {
    for (const auto& entry : changed) entry->clear_head();
    for (const auto& entry : fresh) entry->record.payload_checksum = checksum_of(entry->payload());
    sync_segments(fresh);
    for (const auto& entry : fresh) entry->write_head();
    changed.insert(changed.end(), fresh.begin(), fresh.end());
    sync_segments(changed);
    folder_->sync();
    for (const auto& entry : fresh) add_to_index(entry);
  }

  void report(std::vector<Slot> slots, Origin origin) {
    std::vector<ObjectInfo> stored;
    for (Slot& slot : slots) {
      if (find(slot.info.key, slot.info.version)) stored.push_back(std::move(slot.info));
    }
    if (!stored.empty()) listener_.on_stored(std::move(stored), origin);
  }

  std::shared_ptr<Folder> folder_;
  std::uint64_t limit_;
  Listener listener_;
  Logger log_;
  std::shared_ptr<std::atomic<std::uint64_t>> used_ =
      std::make_shared<std::atomic<std::uint64_t>>();

  mutable std::mutex mutex_;
  std::map<Name, std::shared_ptr<Entry>> index_;

  std::mutex append_mutex_;
  std::weak_ptr<Segment> growing_;
  TimePoint next_error_log_at_;

 public:
  // The threads come last, so that they end first. A check may still queue a write.
  BatchThread<Write> writes{[this](std::vector<Write>& batch) { write(batch); }};

 private:
  BatchThread<std::function<void()>> checks_{[](std::vector<std::function<void()>>& batch) {
    for (const auto& run : batch) run();
  }};
};

DiskStore::DiskStore(const std::string& folder, std::uint64_t limit, Listener listener, Logger log)
    : impl_(std::make_unique<Impl>(folder, limit, std::move(listener), std::move(log))) {}

DiskStore::~DiskStore() = default;

std::optional<transfer::Payload> DiskStore::open(const ObjectRef& object) {
  return impl_->open(object);
}

transfer::Absence DiskStore::explain(const ObjectRef& object) {
  return {.is_coming = impl_->holds(object)};
}

std::optional<Slot> DiskStore::reserve(const ObjectInfo& object, Origin /*origin*/) {
  return impl_->reserve(object);
}

void DiskStore::commit(std::vector<Slot> slots, Origin origin) {
  impl_->writes.add({std::move(slots), origin});
}

void DiskStore::erase(const ObjectRef& object) { impl_->erase(object.key, object.version); }

void DiskStore::flush(std::function<void()> then) { impl_->writes.add({.then = std::move(then)}); }

std::vector<ObjectInfo> DiskStore::list() const { return impl_->list(); }

}  // namespace sluice::parking
