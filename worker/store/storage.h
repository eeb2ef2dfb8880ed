#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/logger.h"
#include "sluice/worker.h"
#include "transfer/data/objects.h"
#include "worker/store/receipts.h"

namespace sluice::bucket {
class Catalog;
}

namespace sluice::worker {

// Where a worker keeps its objects: in Sluice's memory or the application's own store, or if it
// parks, on disk or in a bucket. Thread-safe.
class Storage : public transfer::ObjectSink {
 public:
  // Called on any thread.
  struct Listener {
    // There is something for `take_reports`.
    std::function<void()> on_report;
    std::function<void(ObjectRef)> on_damaged;
    // A peer's solo send asks for room for an object. Returns whether the worker accepts it.
    std::function<bool()> on_solo_offer;
  };

  using OnFlushed = std::function<void(const std::string& not_durable_because)>;

  // Throws Error if the parking folder cannot be used. A catalog must outlive the storage.
  static std::unique_ptr<Storage> make(const WorkerOptions& options, bucket::Catalog* catalog,
                                       Listener listener);

  [[nodiscard]] std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                                      transfer::Origin origin) final;

  [[nodiscard]] virtual transfer::ObjectSource& source() = 0;

  [[nodiscard]] virtual std::vector<Report> take_reports() = 0;
  virtual void erase(const ObjectRef& object) = 0;
  // Calls `then`, on any thread, once earlier erasures are final and earlier arrivals have
  // receipts.
  virtual void flush(OnFlushed then) = 0;
  // The worker has been drained. What it keeps beyond its life would soon be out of date.
  virtual void clear() {}
  virtual void set_reserved(std::uint64_t bytes) = 0;

  // These three matter only to an own store, whose application writes without a receipt.
  virtual void watch(control::Watch /*watch*/) {}
  virtual void find(const control::Find& /*objects*/) {}
  // Calls `then`, on any thread, once the reports cover what a watched store holds now.
  virtual void when_reported(const std::function<void()>& then) { then(); }

  // What a slot held when it was committed, unless that is gone.
  [[nodiscard]] virtual std::optional<transfer::Payload> contents_of(const transfer::Slot& slot) {
    return transfer::Payload{slot.info, {slot.bytes}, slot.owner};
  }
  // As Worker::read.
  [[nodiscard]] virtual std::optional<LocalObject> read(const std::string& key) const;
  // As Agent::ListObjects.
  [[nodiscard]] virtual std::optional<std::vector<ObjectInfo>> list(std::size_t part) const = 0;
  [[nodiscard]] virtual std::uint64_t room_for_writes() const = 0;
  // The bytes a second that its disk takes, or 0 if it has none or that is unknown.
  [[nodiscard]] virtual std::uint64_t disk_rate() const = 0;

 protected:
  explicit Storage(std::function<bool()> on_solo_offer)
      : on_solo_offer_(std::move(on_solo_offer)) {}

 private:
  [[nodiscard]] virtual std::optional<transfer::Slot> reserve_slot(const ObjectInfo& object,
                                                                   transfer::Origin origin) = 0;

  std::function<bool()> on_solo_offer_;
};

}  // namespace sluice::worker
