#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/core.h"

namespace sluice::core {

using namespace std::chrono_literals;

inline constexpr std::uint64_t kGB = 1'000'000'000;

// A host that answers probes, listings and Syncs by itself, and leaves every other event to the
// test, so that a race can be played step by step. Links measure 1 GB/s.
class PuppetHost {
 public:
  explicit PuppetHost(Options options = {}) : core(std::move(options)) {}

  void tell(Event event) {
    events_.push_back(std::move(event));
    while (!events_.empty()) {
      Step step = core.step(events_.front(), now_);
      events_.pop_front();
      wake_at_ = step.wake_at;
      for (Command& command : step.commands) {
        answer(command);
        commands_.push_back(std::move(command));
      }
    }
  }

  void run_until(Duration time) {
    while (wake_at_ && *wake_at_ <= TimePoint{time}) {
      now_ = *wake_at_;
      tell(Tick{});
    }
    now_ = TimePoint{time};
  }

  // Joins a worker that holds `gigabytes` objects of 1 GB, named after it: a0, a1 and so on.
  void join(WorkerId id, const std::string& name, int gigabytes = 0, std::string machine = {}) {
    for (int n = 0; n < gigabytes; ++n) store_silently(id, {name + std::to_string(n), 1, kGB});
    tell(WorkerJoined{id, name, std::move(machine), 64 * kGB});
    if (gigabytes > 0) tell(Usage{id, gigabytes * kGB, static_cast<std::uint64_t>(gigabytes)});
  }

  // Only a signal's deadline is assumed.
  void notice(WorkerId id, std::optional<Duration> time_left, const std::string& source = "aws") {
    tell(Noticed{id, {source, time_left, source == "aws", source != "signal"}});
  }

  // The core hears of this copy only when it asks.
  void store_silently(WorkerId holder, const ObjectInfo& object) {
    Object& known = objects_[{object.key, object.version}];
    known.info = object;
    known.holders.insert(holder);
  }

  void store(WorkerId holder, const ObjectInfo& object, const std::string& immovable_because = {},
             Immovability immovability = Immovability::lasting) {
    store_silently(holder, object);
    Object& known = objects_.at({object.key, object.version});
    known.immovable_because = immovable_because;
    known.immovability = immovability;
    tell(known.report());
  }

  void deliver(const Send& send) {
    for (const ObjectRef& sent : send.objects) {
      store(send.to, objects_.at({sent.key, sent.version}).info);
    }
  }

  void remove(const ObjectRef& object) {
    objects_.erase({object.key, object.version});
    tell(CopiesReported{.objects = {{object.key, object.version}}});
  }

  // Delivers each Send as soon as it is issued, until `time`.
  void deliver_until(Duration time) {
    while (now_ < TimePoint{time}) {
      for (auto sends = take<Send>(); !sends.empty(); sends = take<Send>()) {
        for (const Send& send : sends) deliver(send);
      }
      run_until(std::min(time, now_.time_since_epoch() + 100ms));
    }
  }

  // Delivers each Send in turn at 1 GB/s, and drops copies when it is told to, until `time`.
  void play_until(Duration time) {
    while (now_ < TimePoint{time}) {
      for (const DropCopies& drop : take<DropCopies>()) {
        for (const ObjectRef& dropped : drop.objects) {
          Object& object = objects_.at({dropped.key, dropped.version});
          object.holders.erase(drop.worker);
          tell(object.report());
        }
      }
      const std::vector<Send> sends = take<Send>();
      for (const Send& send : sends) {
        std::uint64_t bytes = 0;
        for (const ObjectRef& sent : send.objects)
          bytes += objects_.at({sent.key, sent.version}).info.size;
        run_until(now_.time_since_epoch() + from_seconds(static_cast<double>(bytes) / kGB));
        deliver(send);
      }
      if (sends.empty()) run_until(now_.time_since_epoch() + 10ms);
    }
  }

  // The commands of this type that have not been taken yet.
  template <typename Type>
  std::vector<Type> take() {
    std::vector<Type> taken;
    std::erase_if(commands_, [&](const Command& command) {
      if (const auto* match = std::get_if<Type>(&command)) taken.push_back(*match);
      return std::holds_alternative<Type>(command);
    });
    return taken;
  }

  [[nodiscard]] WorkerStatus worker(const std::string& name) const {
    std::vector<WorkerStatus> workers = core.status().workers;
    std::erase_if(workers, [&](const WorkerStatus& other) { return other.name != name; });
    return workers.at(0);
  }

  Core core;
  bool probes_fail = false;
  ProbeResult probed{.bulk = {kGB / 25, 1, 40ms}};

 private:
  struct Object {
    ObjectInfo info;
    std::set<WorkerId> holders;
    std::string immovable_because;
    Immovability immovability = Immovability::lasting;

    [[nodiscard]] CopiesReported report() const {
      return {{holders.begin(), holders.end()}, {info}, immovable_because, immovability};
    }
  };

  void report_copies(WorkerId worker) {
    for (const auto& [id, object] : objects_) {
      if (object.holders.contains(worker)) events_.emplace_back(object.report());
    }
  }

  void answer(const Command& command) {
    if (const auto* probe = std::get_if<Probe>(&command)) {
      events_.emplace_back(Probed{probe->id, probes_fail ? std::nullopt : std::optional(probed)});
    } else if (const auto* list = std::get_if<ListObjects>(&command)) {
      report_copies(list->worker);
    } else if (const auto* sync = std::get_if<Sync>(&command)) {
      report_copies(sync->worker);
      events_.emplace_back(Synced{sync->id, sync->worker});
    }
  }

  // By key and version.
  std::map<std::pair<std::string, std::uint64_t>, Object> objects_;
  TimePoint now_;
  std::optional<TimePoint> wake_at_;
  std::deque<Event> events_;
  std::vector<Command> commands_;
};

}  // namespace sluice::core
