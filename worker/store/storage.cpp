#include "worker/store/storage.h"

#include <chrono>
#include <functional>
#include <mutex>
#include <utility>

#include "base/format.h"
#include "base/periodic_thread.h"
#include "sluice/error.h"
#include "worker/store/bucket/reader.h"
#include "worker/store/disk/disk_rate.h"
#include "worker/store/disk/disk_store.h"
#include "worker/store/memory/store.h"
#include "worker/store/own/own_storage.h"

namespace sluice::worker {
namespace {

// Objects tend to be erased together, and a segment that has emptied by then costs no copying.
constexpr std::chrono::milliseconds kCompactEvery{250};

class InMemory final : public Storage {
 public:
  InMemory(const WorkerOptions& options, Listener listener)
      : Storage(std::move(listener.on_solo_offer)),
        log_(options.log),
        limit_(options.memory),
        store_(options.memory, options.allocator),
        receipts_(store_, std::move(listener.on_report)),
        compactor_(kCompactEvery, std::bind_front(&InMemory::compact, this)) {}

  transfer::ObjectSource& source() override { return store_; }
  std::vector<Report> take_reports() override { return receipts_.take_receipts(); }
  void erase(const ObjectRef& object) override { store_.erase(object); }
  void flush(OnFlushed then) override { then({}); }
  void set_reserved(std::uint64_t bytes) override { store_.set_reserved(bytes); }
  [[nodiscard]] std::optional<LocalObject> read(const std::string& key) const override {
    return store_.read(key);
  }
  [[nodiscard]] std::optional<std::vector<ObjectInfo>> list(std::size_t part) const override {
    return store_.list(part);
  }
  [[nodiscard]] std::uint64_t room_for_writes() const override { return store_.room_for_writes(); }
  [[nodiscard]] std::uint64_t disk_rate() const override { return 0; }

 private:
  std::optional<transfer::Slot> reserve_slot(const ObjectInfo& object,
                                             transfer::Origin origin) override {
    return receipts_.reserve(object, origin);
  }
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override {
    receipts_.commit(std::move(slots), origin);
  }

  Duration compact(const std::stop_token& stop) {
    warn_of_overhead();
    while (!stop.stop_requested() && store_.compact()) {
    }
    return kCompactEvery;
  }

  // Objects are not refused for their records, since the limit has always counted payload alone.
  void warn_of_overhead() {
    const Store::Overhead overhead = store_.overhead();
    if (!overhead.exceeds_bound || overhead.bytes < next_warning_at_) return;
    next_warning_at_ = 2 * overhead.bytes;
    const Store::Totals totals = store_.totals();
    log_(LogLevel::warning,
         "the keys and records of {} objects take {} beside their {} of data, so this worker may "
         "need more than 1.15 times its memory of {} plus 32 MiB",
         totals.objects, format_size(overhead.bytes), format_size(totals.bytes),
         format_size(limit_));
  }

  Logger log_;
  std::uint64_t limit_;
  std::uint64_t next_warning_at_ = 0;
  Store store_;
  Receipts receipts_;
  PeriodicThread compactor_;
};

// A parking worker takes no writes, so it needs no reservation to keep room for drains.
class Parking : public Storage {
 public:
  std::vector<Report> take_reports() final {
    const std::scoped_lock lock(mutex_);
    return std::exchange(receipts_, {});
  }
  void clear() final {
    for (std::size_t part = 0; auto objects = list(part); ++part) {
      for (ObjectInfo& object : *objects) erase({std::move(object.key), object.version});
    }
  }
  void set_reserved(std::uint64_t /*bytes*/) final {}
  [[nodiscard]] std::uint64_t room_for_writes() const final { return 0; }

 protected:
  explicit Parking(const Listener& listener)
      : Storage(listener.on_solo_offer), on_report_(listener.on_report) {}

  void acknowledge(const std::vector<ObjectInfo>& objects, transfer::Origin origin) {
    {
      const std::scoped_lock lock(mutex_);
      for (const ObjectInfo& object : objects) add_receipt(receipts_, object, origin);
    }
    on_report_();
  }

 private:
  std::function<void()> on_report_;
  std::mutex mutex_;
  std::vector<Report> receipts_;
};

class OnDisk final : public Parking {
 public:
  OnDisk(const WorkerOptions& options, Listener listener)
      : Parking(listener),
        store_(options.park_dir, options.memory,
               {std::bind_front(&OnDisk::acknowledge, this), std::move(listener.on_damaged)},
               Logger{options.log}) {
    const Logger log{options.log};
    try {
      disk_rate_ = parking::measure_disk_rate(options.park_dir);
      log(LogLevel::info, "the parking disk takes {}",
          format_rate(static_cast<double>(disk_rate_)));
    } catch (const Error& error) {
      // What a full disk holds must still be served.
      log(LogLevel::warning, "the parking disk's speed is unknown: {}", error.what());
    }
  }

  transfer::ObjectSource& source() override { return store_; }
  void erase(const ObjectRef& object) override { store_.erase(object); }
  void flush(OnFlushed then) override { store_.flush(std::bind_front(std::move(then), "")); }
  [[nodiscard]] std::optional<std::vector<ObjectInfo>> list(std::size_t part) const override {
    return part == 0 ? std::optional(store_.list()) : std::nullopt;
  }
  [[nodiscard]] std::uint64_t disk_rate() const override { return disk_rate_; }

 private:
  std::optional<transfer::Slot> reserve_slot(const ObjectInfo& object,
                                             transfer::Origin origin) override {
    return store_.reserve(object, origin);
  }
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override {
    store_.commit(std::move(slots), origin);
  }

  std::uint64_t disk_rate_ = 0;
  parking::DiskStore store_;
};

// Workers upload by themselves, so it takes nothing through the engine.
class InBucket final : public Parking {
 public:
  InBucket(bucket::Catalog& catalog, Listener listener) : Parking(listener), catalog_(catalog) {
    const auto on_stored = [this](const std::vector<ObjectInfo>& objects, CommandId send) {
      acknowledge(objects, {transfer::Origin::Kind::drain, send});
    };
    catalog.listen({on_stored, std::move(listener.on_damaged)});
  }
  ~InBucket() override { catalog_.listen({}); }

  transfer::ObjectSource& source() override { return reader_; }
  void erase(const ObjectRef& object) override { catalog_.erase(object); }
  void flush(OnFlushed then) override { catalog_.flush(std::move(then)); }
  [[nodiscard]] std::optional<std::vector<ObjectInfo>> list(std::size_t part) const override {
    return part == 0 ? std::optional(catalog_.list()) : std::nullopt;
  }
  [[nodiscard]] std::uint64_t disk_rate() const override { return 0; }

 private:
  std::optional<transfer::Slot> reserve_slot(const ObjectInfo& /*object*/,
                                             transfer::Origin /*origin*/) override {
    return {};
  }
  void commit(std::vector<transfer::Slot> /*slots*/, transfer::Origin /*origin*/) override {}

  bucket::Catalog& catalog_;
  bucket::Reader reader_{catalog_};
};

}  // namespace

std::unique_ptr<Storage> Storage::make(const WorkerOptions& options, bucket::Catalog* catalog,
                                       Listener listener) {
  if (catalog != nullptr) return std::make_unique<InBucket>(*catalog, std::move(listener));
  if (options.store) return make_own_storage(options, std::move(listener));
  if (options.park_dir.empty()) return std::make_unique<InMemory>(options, std::move(listener));
  return std::make_unique<OnDisk>(options, std::move(listener));
}

std::optional<transfer::Slot> Storage::reserve(const ObjectInfo& object, transfer::Origin origin) {
  if (control::solo_sender(origin) && !on_solo_offer_()) return std::nullopt;
  return reserve_slot(object, origin);
}

std::optional<LocalObject> Storage::read(const std::string& /*key*/) const {
  throw Error(Errc::invalid_argument, "a worker that parks or has its own store has no local read");
}

}  // namespace sluice::worker
