#include "worker/store/bucket/catalog.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "worker/store/bucket/check.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;

// The pause between scans doubles while the fleet does not change, since listings are billed.
constexpr Duration kShortestScanPause = 1s;
constexpr Duration kLongestScanPause = 5min;
constexpr Duration kMarkerStaleAfter = 5 * kMarkerRefreshedEvery;
// A tombstone outlasts any notice, and so any upload that was under way when it was added.
constexpr Duration kTombstoneLifetime = 10min;
constexpr Duration kRetryWritesAfter = 1s;
// Damage on the way must not cost the only copy.
constexpr int kReadsBeforeGivingUp = 3;

TimePoint catalog_now() { return std::chrono::steady_clock::now(); }

S3& checked(S3& s3, std::string_view folder) {
  check_permissions(s3, folder, {});
  return s3;
}

struct Contents {
  std::vector<IndexEntry> entries;
  std::vector<std::uint64_t> erased;
};

Contents read_contents(Bucket& bucket, const std::string& segment, bool has_list,
                       const Control& control) {
  Contents contents;
  if (has_list) {
    const auto list = bucket.s3.get(segment + std::string(kErasedSuffix), control);
    if (!list) throw Error(Errc::not_found, "it has been deleted since it was listed");
    contents.erased = decode_erased(list->text);
  }
  std::string index(index_bytes_of(bucket.folder, segment).value(), '\0');
  bucket.s3.read(segment, 0, buffers_of(index), control);
  contents.entries = decode_index(index);
  return contents;
}

std::optional<std::string> without_suffix(const std::string& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return {};
  return name.substr(0, name.size() - suffix.size());
}

}  // namespace

Catalog::Catalog(Access access, std::string_view folder, Logger log)
    : log_(std::move(log)),
      lease_s3_(access),
      lease_(checked(lease_s3_, folder), log_),
      scan_pause_(kShortestScanPause),
      bucket_(std::move(access), folder) {
  for (const auto& [digest, floor] : lease_.tombstones()) {
    index_.add_tombstone(digest, floor, catalog_now());
  }
  writer_.emplace(kRetryWritesAfter, std::bind_front(&Catalog::write_periodically, this));
  scan({});
  scanner_.emplace(scan_pause_, std::bind_front(&Catalog::scan_periodically, this));
}

Catalog::~Catalog() {
  std::unique_lock lock(mutex_);
  listener_ = {};
  is_closing_ = true;
  lock.unlock();
  scanner_.reset();
  writer_.reset();
  try {
    write_changes({});
  } catch (const Error& error) {
    log_(LogLevel::warning, "some erased objects are still in the bucket: {}", error.what());
  }
}

void Catalog::listen(Listener listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
}

// New segments.

void Catalog::adopt(const std::string& segment, CommandId send) {
  if (!index_bytes_of(bucket_.folder, segment)) {
    return log_(LogLevel::error, "a worker has announced \"{}\", which is no segment",
                printable(segment));
  }
  // A scan finds the segment if its index cannot be read now.
  const auto on_end = [this](const std::optional<Error>& error) {
    if (error) scan_soon();
  };
  start_loading(*bucket_.pool.begin(0, {on_end}), segment, false, send);
}

// One reader at a time, or a slow one could add a segment that has been deleted meanwhile.
void Catalog::start_loading(Operation& operation, const std::string& segment, bool has_list,
                            CommandId send) {
  std::unique_lock lock(mutex_);
  if (index_.has_segment(segment)) {
    if (send != 0 && listener_.on_stored) listener_.on_stored(index_.parked_of(segment), send);
    return;
  }
  const auto [loading, is_first] = loading_.try_emplace(segment);
  loading->second = std::max(loading->second, send);
  if (!is_first) return;
  lock.unlock();
  const std::shared_ptr<void> until_loaded(nullptr, [this, segment](void*) {
    const std::scoped_lock relock(mutex_);
    loading_.erase(segment);
  });
  operation.add([this, segment, has_list, until_loaded](const Control& control) {
    load(segment, has_list, control);
  });
}

void Catalog::load(const std::string& segment, bool has_list, const Control& control) {
  std::optional<Contents> contents;
  for (int attempt = 1; !contents; ++attempt) {
    try {
      contents = read_contents(bucket_, segment, has_list, control);
    } catch (const Error& error) {
      if (error.code() == Errc::not_found) return;
      if (error.code() != Errc::corrupt) throw;
      if (attempt < kReadsBeforeGivingUp) continue;
      const std::scoped_lock lock(mutex_);
      if (!unreadable_.insert(segment).second) return;
      return log_(LogLevel::error, "{}/{} is skipped: {}", address().url, segment, error.what());
    }
  }
  const std::scoped_lock lock(mutex_);
  index_.add(segment, std::move(contents->entries), contents->erased);
  if (listener_.on_stored) listener_.on_stored(index_.parked_of(segment), loading_.at(segment));
  wake_writer();
}

// Scans.

bool Catalog::has_segment(const std::string& segment) const {
  const std::scoped_lock lock(mutex_);
  return index_.has_segment(segment);
}

void Catalog::scan_soon() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(scan_pause_, kShortestScanPause) > 2 * kShortestScanPause && !is_closing_) {
    scanner_->wake();
  }
}

Duration Catalog::scan_periodically(const std::stop_token& stop) {
  if (has_lost_prefix()) return kLongestDuration;
  try {
    scan(stop);
  } catch (const Error& error) {
    log_(LogLevel::debug, "cannot scan the bucket: {}", error.what());
    // An uploader could not have refreshed its marker either.
    markers_.clear();
    return kMarkerRefreshedEvery;
  }
  const std::scoped_lock lock(mutex_);
  if (!markers_.empty()) return scan_pause_ = kMarkerRefreshedEvery;
  return std::exchange(scan_pause_, std::min(2 * scan_pause_, kLongestScanPause));
}

void Catalog::scan(const std::stop_token& stop) {
  const TimePoint began = catalog_now();
  std::unique_lock lock(mutex_);
  const std::vector<std::string> known = index_.segments();
  lock.unlock();
  S3& s3 = bucket_.s3;
  const Listing listing = s3.list(bucket_.folder, {stop});

  bucket_.pool.run(stop, [&](Operation& operation) {
    for (const auto& [name, etag] : listing) {
      const std::optional<std::string> listed = without_suffix(name, kErasedSuffix);
      if (!index_bytes_of(bucket_.folder, listed.value_or(name))) continue;
      if (!listed) {
        start_loading(operation, name, listing.contains(name + std::string(kErasedSuffix)), 0);
      } else if (!listing.contains(*listed) && !has_segment(*listed)) {
        operation.add([&s3, orphan = name](const Control& control) { s3.remove(orphan, control); });
      }
    }
    for (const std::string& segment : stale_markers(listing)) {
      operation.add(
          [&s3, segment](const Control& control) { remove_marker(s3, segment, control); });
    }
  });

  lock.lock();
  for (const std::string& segment : known) {
    if (!listing.contains(segment)) report_damage(index_.forget(segment), segment);
  }
  // Whatever a tombstone was for has been found by now, and is erased before the tombstone goes.
  tombstones_changed_ |= index_.forget_tombstones_before(began - kTombstoneLifetime);
  wake_writer();
}

// Returns the segments whose uploads are complete, or whose uploaders are dead.
std::vector<std::string> Catalog::stale_markers(const Listing& listing) {
  std::vector<std::string> stale;
  const std::map<std::string, Marker> earlier = std::exchange(markers_, {});
  for (const auto& [name, etag] : listing) {
    const std::optional<std::string> segment = without_suffix(name, kMarkerSuffix);
    if (!segment || !index_bytes_of(bucket_.folder, *segment)) continue;
    const auto seen = earlier.find(name);
    const bool is_unchanged = seen != earlier.end() && seen->second.etag == etag;
    const Marker marker = is_unchanged ? seen->second : Marker{etag, catalog_now()};
    if (listing.contains(*segment) || catalog_now() - marker.changed_at >= kMarkerStaleAfter) {
      stale.push_back(*segment);
    } else {
      markers_[name] = marker;
    }
  }
  return stale;
}

// Erasures.

void Catalog::erase(const ObjectRef& object) {
  const std::scoped_lock lock(mutex_);
  if (index_.erase(object)) wake_writer();
}

void Catalog::add_tombstone(const std::string& key, std::uint64_t floor) {
  const std::scoped_lock lock(mutex_);
  index_.add_tombstone(digest_of(key), floor, catalog_now());
  tombstones_changed_ = true;
  wake_writer();
}

void Catalog::flush(std::function<void(const std::string&)> then) {
  const std::scoped_lock lock(mutex_);
  flushes_.push_back(std::move(then));
  wake_writer();
}

void Catalog::wake_writer() {
  if (!is_closing_) writer_->wake();
}

Duration Catalog::write_periodically(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  auto flushes = std::exchange(flushes_, {});
  lock.unlock();
  std::string failure;
  try {
    write_changes(stop);
  } catch (const Error& error) {
    failure = error.what();
  }
  lock.lock();
  // A later flush would only wait for the same failure.
  if (!failure.empty()) std::ranges::move(std::exchange(flushes_, {}), std::back_inserter(flushes));
  if (listener_.on_stored) {
    for (const auto& then : flushes) then(failure);
  }
  return failure.empty() || has_lost_prefix() ? kLongestDuration : kRetryWritesAfter;
}

void Catalog::write_changes(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const std::vector<Index::Change> changes = index_.take_changes();
  const bool has_tombstones = std::exchange(tombstones_changed_, false);
  const Tombstones tombstones = has_tombstones ? index_.tombstones() : Tombstones{};
  lock.unlock();
  try {
    bucket_.pool.run(stop, [&](Operation& operation) {
      for (const Index::Change& change : changes) {
        operation.add([&](const Control& control) { write(change, control); });
      }
    });
    if (has_tombstones) lease_.set_tombstones(tombstones, stop);
  } catch (const Error&) {
    lock.lock();
    for (const Index::Change& change : changes) index_.retry(change.segment);
    tombstones_changed_ |= has_tombstones;
    throw;
  }
}

// The list goes last, because a segment without it would bring its objects back.
void Catalog::write(const Index::Change& change, const Control& control) {
  lease_.confirm(control.stop);
  S3& s3 = bucket_.s3;
  const std::string list = change.segment + std::string(kErasedSuffix);
  if (!change.is_empty) return s3.put(list, buffers_of(encode_erased(change.erased)), control);
  s3.remove(change.segment, control);
  if (change.has_list) s3.remove(list, control);
  const std::scoped_lock lock(mutex_);
  index_.forget(change.segment);
}

// Reads.

void Catalog::read(const Download& object, Done done) { read(object, std::move(done), 1); }

void Catalog::read(const Download& object, Done done, int attempt) {
  const auto is_intact = std::make_shared<bool>(false);
  const auto on_end = [=, this, done = std::move(done)](const std::optional<Error>& error) {
    if (error || *is_intact) return done(error);
    if (attempt < kReadsBeforeGivingUp) return read(object, done, attempt + 1);
    drop_damaged(object.parked);
    done(Error(Errc::corrupt, "its copy in the bucket is missing or damaged"));
  };
  bucket::download(
      bucket_.s3, *reads_.begin(0, {on_end}), {object},
      [is_intact](const auto& intact, const auto& /*damaged*/) { *is_intact = !intact.empty(); });
}

void Catalog::download(std::vector<Download> objects, const OnDownloaded& on_downloaded) {
  bucket::download(bucket_.s3, *reads_.begin(0, {}), std::move(objects), on_downloaded);
}

// The object may have been erased during the read, and even be in another segment by now.
void Catalog::drop_damaged(const ParkedObject& parked) {
  const ObjectRef object{parked.object.key, parked.object.version};
  const std::scoped_lock lock(mutex_);
  const std::optional<ParkedObject> present = index_.find(object);
  if (!present || present->segment != parked.segment) return;
  index_.erase(object);
  wake_writer();
  report_damage({object}, parked.segment);
}

void Catalog::report_damage(const std::vector<ObjectRef>& objects, const std::string& segment) {
  if (objects.empty()) return;
  log_(LogLevel::error, "{}/{} is missing or damaged, which costs {}", address().url, segment,
       count_of(objects.size(), "parked object"));
  if (listener_.on_damaged) std::ranges::for_each(objects, listener_.on_damaged);
}

std::optional<ParkedObject> Catalog::find(const ObjectRef& object) const {
  const std::scoped_lock lock(mutex_);
  return index_.find(object);
}

std::vector<ObjectInfo> Catalog::list() const {
  const std::scoped_lock lock(mutex_);
  return index_.list();
}

std::vector<ParkedObject> Catalog::list(const std::string& segment) const {
  const std::scoped_lock lock(mutex_);
  return index_.list(segment);
}

std::uint64_t Catalog::highest_floor() const {
  const std::scoped_lock lock(mutex_);
  std::uint64_t highest = 0;
  for (const auto& [digest, floor] : index_.tombstones()) highest = std::max(highest, floor);
  return highest;
}

}  // namespace sluice::bucket
