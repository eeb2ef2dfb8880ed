#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "coordinator/core/core.h"

namespace sluice::core {

using namespace std::chrono_literals;

inline constexpr std::uint64_t kGB = 1'000'000'000;

// A host that answers probes and stock-taking by itself, and leaves every other event to the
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
    for (int n = 0; n < gigabytes; ++n) unique[id].push_back({name + std::to_string(n), 1, kGB});
    tell(WorkerJoined{id, name, std::move(machine), 64 * kGB});
    if (gigabytes > 0) tell(Usage{id, gigabytes * kGB, static_cast<std::uint64_t>(gigabytes)});
  }

  void notice(WorkerId id, std::optional<Duration> time_left, const std::string& source = "aws") {
    tell(Noticed{id, {source, time_left, source == "aws"}});
  }

  void deliver(const Send& send) {
    for (const ObjectRef& object : send.objects) {
      std::erase_if(unique[send.from],
                    [&](const ObjectInfo& held) { return held.key == object.key; });
    }
    tell(ObjectsSaved{send.id, send.to, send.objects});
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
  std::map<WorkerId, std::vector<ObjectInfo>> unique;
  bool probes_fail = false;

 private:
  void answer(const Command& command) {
    if (const auto* probe = std::get_if<Probe>(&command)) {
      const ProbeResult result{.bulk = {kGB / 25, 1, 40ms}};
      events_.emplace_back(Probed{probe->id, probes_fail ? std::nullopt : std::optional(result)});
    } else if (const auto* request = std::get_if<TakeStock>(&command)) {
      events_.emplace_back(ObjectsListed{request->worker, unique[request->worker]});
      events_.emplace_back(StockTaken{request->id});
    }
  }

  TimePoint now_;
  std::optional<TimePoint> wake_at_;
  std::deque<Event> events_;
  std::vector<Command> commands_;
};

}  // namespace sluice::core
