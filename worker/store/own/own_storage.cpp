#include "worker/store/own/own_storage.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "worker/store/own/store_poller.h"

namespace sluice::worker {
namespace {

// A call for each small object would slow a drain, above all if `totals` walks the store.
constexpr Duration kTotalsLast = std::chrono::milliseconds{10};
constexpr int kPausePerTotals = 10;
constexpr Duration kShortestRefusal = std::chrono::milliseconds{500};
constexpr Duration kLongestRefusal = std::chrono::seconds{8};
constexpr Duration kBusyLasts = std::chrono::milliseconds{250};
constexpr std::size_t kMostFailuresKept = 4096;

bool is_coordinators_send(transfer::Origin origin) {
  return origin.kind == transfer::Origin::Kind::drain && !control::solo_sender(origin);
}

class OwnStorage final : public Storage, private transfer::ObjectSource {
 public:
  OwnStorage(const WorkerOptions& options, Listener listener)
      : Storage(std::move(listener.on_solo_offer)),
        limit_(options.memory),
        application_store_(options.store),
        failures_(Logger{options.log}),
        tracked_(*application_store_, failures_, std::move(listener.on_report)) {}

  transfer::ObjectSource& source() override { return *this; }
  std::vector<Report> take_reports() override { return tracked_.take_reports(); }
  void erase(const ObjectRef& object) override { poller_.add(control::Erase{{object}}); }
  void watch(control::Watch watch) override { poller_.add(watch); }
  void find(const control::Find& objects) override { poller_.add(objects); }
  void set_reserved(std::uint64_t bytes) override { reserved_ = bytes; }

  void flush(OnFlushed then) override {
    poller_.add(StorePoller::Flush{std::bind_front(std::move(then), "")});
  }

  void when_reported(const std::function<void()>& then) override {
    poller_.add(StorePoller::AfterListing{then});
  }

  // The store may have moved the bytes out of their reservation.
  std::optional<transfer::Payload> contents_of(const transfer::Slot& slot) override {
    return open(ref_of(slot.info));
  }

  [[nodiscard]] std::optional<std::vector<ObjectInfo>> list(std::size_t part) const override {
    return part == 0 ? std::optional(tracked_.reported()) : std::nullopt;
  }
  [[nodiscard]] std::uint64_t room_for_writes() const override { return room(true); }
  [[nodiscard]] std::uint64_t disk_rate() const override { return 0; }

 private:
  using Counter = std::atomic<std::uint64_t>;

  // Why the store has not accepted an object.
  struct Failure {
    Error cause;
    Duration pause{};
    TimePoint retry_at;
  };

  // A slot's owner.
  struct Incoming {
    std::optional<ObjectStore::Reservation> reservation;
    // The bytes count as incoming while this exists.
    std::shared_ptr<void> count;
  };

  std::optional<transfer::Payload> open(const ObjectRef& object) override {
    std::optional<transfer::Payload> payload;
    failures_.attempt([&] { payload = tracked_.open(object); });
    return payload;
  }

  transfer::Absence explain(const ObjectRef& object) override {
    return {.why = tracked_.why_unreadable(object)};
  }

  std::optional<transfer::Slot> reserve_slot(const ObjectInfo& object,
                                             transfer::Origin origin) override {
    report_busy(origin);
    try {
      return try_reserve(object, origin.kind == transfer::Origin::Kind::write);
    } catch (const Error& error) {
      fail(origin, error);
      return {};
    }
  }

  std::optional<transfer::Slot> try_reserve(const ObjectInfo& object, bool is_write) {
    if (const auto held = tracked_.look_at(object.key); held && held->version >= object.version) {
      // A client tries a refused write again, and then gets a version above the store's.
      if (is_write && held->version > object.version) return {};
      return transfer::Slot{
          .info = object, .owner = std::make_shared<Incoming>(), .complete = true};
    }
    std::unique_lock lock(room_mutex_);
    if (const auto failed = failed_.find(ref_of(object));
        failed != failed_.end() && TimePoint::clock::now() < failed->second.retry_at) {
      throw Error(failed->second.cause);
    }
    CheckedStore store(*application_store_);
    if (const TimePoint now = TimePoint::clock::now();
        now >= count_again_at_ || (is_write && object.size > room(true))) {
      held_ = store.totals().bytes;
      count_again_at_ =
          now + std::max(kTotalsLast, kPausePerTotals * (TimePoint::clock::now() - now));
    }
    if (object.size > room(is_write)) return {};
    std::shared_ptr<void> counted = count(object.size);
    lock.unlock();
    std::optional<ObjectStore::Reservation> reservation = store.reserve(object);
    if (!reservation) return {};
    const std::span<std::byte> bytes = reservation->bytes;
    auto owner = std::make_shared<Incoming>(Incoming{std::move(reservation), std::move(counted)});
    return transfer::Slot{object, bytes, std::move(owner)};
  }

  // It throws if the store does, so that the sender does not take the objects for delivered.
  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override {
    std::optional<Error> failure;
    for (const transfer::Slot& slot : slots) {
      const std::scoped_lock lock(room_mutex_);
      Incoming incoming = std::move(*std::static_pointer_cast<Incoming>(slot.owner));
      if (incoming.reservation) held_ += slot.info.size;
      try {
        tracked_.keep(slot.info, std::move(incoming.reservation), origin);
      } catch (const Error& error) {
        fail(origin, failure.emplace(error));
        refuse_for_a_while(slot.info, error);
      }
    }
    if (failure) throw Error(*failure);
  }

  // The sender hears only that there is no room, so the coordinator gets the cause from here.
  void fail(transfer::Origin origin, const Error& error) {
    failures_.add(error);
    if (is_coordinators_send(origin)) tracked_.report(control::SendFailed{origin.id, error.what()});
  }

  // A whole batch is reserved before its first byte is sent, and with a slow store the coordinator
  // would take that for a stall.
  void report_busy(transfer::Origin origin) {
    if (!is_coordinators_send(origin)) return;
    const TimePoint now = TimePoint::clock::now();
    const std::scoped_lock lock(busy_mutex_);
    std::erase_if(busy_until_, [&](const auto& entry) { return entry.second <= now; });
    if (busy_until_.try_emplace(origin.id, now + kBusyLasts).second) {
      tracked_.report(control::SendBusy{origin.id});
    }
  }

  // A failure to accept ends its whole batch, so an object that fails again must not come first in
  // every later one.
  void refuse_for_a_while(const ObjectInfo& object, const Error& cause) {
    if (failed_.size() == kMostFailuresKept) failed_.clear();
    const auto [entry, is_first] = failed_.try_emplace(ref_of(object), Failure{cause});
    if (is_first) return;
    Failure& failure = entry->second;
    failure.pause = std::clamp(2 * failure.pause, kShortestRefusal, kLongestRefusal);
    failure.retry_at = TimePoint::clock::now() + failure.pause;
  }

  [[nodiscard]] std::uint64_t room(bool is_write) const {
    const std::uint64_t on_its_way = *incoming_;
    const std::uint64_t kept = is_write ? std::max(reserved_.load(), on_its_way) : on_its_way;
    return limit_ - std::min(limit_, held_ + kept);
  }

  [[nodiscard]] std::shared_ptr<void> count(std::uint64_t size) {
    *incoming_ += size;
    return {nullptr, [incoming = incoming_, size](void* /*none*/) { *incoming -= size; }};
  }

  std::uint64_t limit_;
  std::shared_ptr<ObjectStore> application_store_;
  FailureLog failures_;
  TrackedStore tracked_;

  // Keeps an object that is being accepted from counting twice, as held and as incoming.
  std::mutex room_mutex_;
  std::unordered_map<ObjectRef, Failure> failed_;
  // The store's latest total, and what it has been given since.
  Counter held_ = 0;
  TimePoint count_again_at_ = kLongAgo;
  Counter reserved_ = 0;
  // Slots share it, since they may outlive the storage.
  std::shared_ptr<Counter> incoming_ = std::make_shared<Counter>(0);

  std::mutex busy_mutex_;
  // The Sends that have been reported as busy of late.
  std::unordered_map<CommandId, TimePoint> busy_until_;

  StorePoller poller_{tracked_, failures_};
};

}  // namespace

std::unique_ptr<Storage> make_own_storage(const WorkerOptions& options,
                                          Storage::Listener listener) {
  return std::make_unique<OwnStorage>(options, std::move(listener));
}

}  // namespace sluice::worker
