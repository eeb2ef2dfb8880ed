#include "worker/store/storage.h"

#include <mutex>
#include <utility>

#include "base/format.h"
#include "sluice/error.h"
#include "worker/store/disk/disk_rate.h"
#include "worker/store/disk/disk_store.h"
#include "worker/store/memory/store.h"
#include "worker/store/receipts.h"

namespace sluice::worker {
namespace {

class InMemory final : public Storage {
 public:
  InMemory(const WorkerOptions& options, Listener listener)
      : Storage(std::move(listener.on_solo_offer)),
        store_(options.memory, options.allocator),
        receipts_(store_, std::move(listener.on_receipt)) {}

  transfer::ObjectSource& source() override { return store_; }
  std::vector<control::Stored> take_receipts() override { return receipts_.take_receipts(); }
  void erase(const ObjectRef& object) override { store_.erase(object); }
  void flush(std::function<void()> then) override { then(); }
  void set_reserved(std::uint64_t bytes) override { store_.set_reserved(bytes); }
  [[nodiscard]] std::vector<ObjectInfo> list() const override { return store_.list(); }
  [[nodiscard]] std::uint64_t room_for_writes() const override { return store_.room_for_writes(); }
  [[nodiscard]] std::uint64_t disk_rate() const override { return 0; }

 private:
  transfer::ObjectSink& sink() override { return receipts_; }

  Store store_;
  Receipts receipts_;
};

// A parking worker takes no writes, so it needs no reservation to keep room for drains.
class OnDisk final : public Storage {
 public:
  OnDisk(const WorkerOptions& options, Listener listener)
      : Storage(std::move(listener.on_solo_offer)),
        on_receipt_(std::move(listener.on_receipt)),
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
  std::vector<control::Stored> take_receipts() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(receipts_, {});
  }
  void erase(const ObjectRef& object) override { store_.erase(object); }
  void flush(std::function<void()> then) override { store_.flush(std::move(then)); }
  void set_reserved(std::uint64_t /*bytes*/) override {}
  [[nodiscard]] std::vector<ObjectInfo> list() const override { return store_.list(); }
  [[nodiscard]] std::uint64_t room_for_writes() const override { return 0; }
  [[nodiscard]] std::uint64_t disk_rate() const override { return disk_rate_; }

 private:
  transfer::ObjectSink& sink() override { return store_; }

  void acknowledge(const std::vector<ObjectInfo>& objects, transfer::Origin origin) {
    {
      const std::scoped_lock lock(mutex_);
      for (const ObjectInfo& object : objects) add_receipt(receipts_, object, origin);
    }
    on_receipt_();
  }

  std::function<void()> on_receipt_;
  std::mutex mutex_;
  std::vector<control::Stored> receipts_;
  std::uint64_t disk_rate_ = 0;
  parking::DiskStore store_;
};

}  // namespace

std::unique_ptr<Storage> Storage::make(const WorkerOptions& options, Listener listener) {
  if (options.park_dir.empty()) return std::make_unique<InMemory>(options, std::move(listener));
  return std::make_unique<OnDisk>(options, std::move(listener));
}

std::optional<transfer::Slot> Storage::reserve(const ObjectInfo& object, transfer::Origin origin) {
  if (control::solo_sender(origin) && !on_solo_offer_()) return std::nullopt;
  return sink().reserve(object, origin);
}

void Storage::commit(std::vector<transfer::Slot> slots, transfer::Origin origin) {
  sink().commit(std::move(slots), origin);
}

}  // namespace sluice::worker
