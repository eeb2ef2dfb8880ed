#include "bench/waves/rival.h"

#include <map>
#include <string>
#include <unordered_map>

#include "coordinator/sim/world.h"

namespace sluice::waves {
namespace {

constexpr std::size_t kSendsInFlight = 4;
constexpr std::uint64_t kSendBytes = 50'000'000;

class Rival {
 public:
  explicit Rival(double share_waited) : share_waited_(share_waited) {}

  core::Step step(const core::Event& event, TimePoint now) {
    now_ = now;
    std::visit([this](const auto& alternative) { on(alternative); }, event);
    for (auto& [id, worker] : workers_) {
      if (!worker.starts_at) continue;
      if (*worker.starts_at > now) {
        step_.wake_at = std::min(*worker.starts_at, step_.wake_at.value_or(TimePoint::max()));
        continue;
      }
      while (worker.sends < kSendsInFlight && !worker.waiting.empty() && send_batch(id, worker)) {
      }
    }
    return std::exchange(step_, {});
  }

 private:
  struct Worker {
    std::uint64_t memory = 0;
    std::uint64_t bytes = 0;
    std::uint64_t incoming = 0;
    std::optional<TimePoint> starts_at;
    std::vector<ObjectInfo> waiting;
    std::size_t sends = 0;

    [[nodiscard]] bool fits(std::uint64_t size) const { return bytes + incoming + size <= memory; }
    [[nodiscard]] double share() const {
      return static_cast<double>(bytes + incoming) / static_cast<double>(memory);
    }
  };

  struct Flight {
    WorkerId from = 0;
    WorkerId to = 0;
    std::vector<ObjectInfo> objects;
    std::uint64_t bytes = 0;
  };

  bool send_batch(WorkerId from, Worker& sender) {
    Flight flight{from};
    for (const auto& [id, worker] : workers_) {
      if (worker.starts_at || !worker.fits(sender.waiting.back().size)) continue;
      if (flight.to == 0 || worker.share() < workers_[flight.to].share()) flight.to = id;
    }
    if (flight.to == 0) return false;

    Worker& receiver = workers_[flight.to];
    core::Send send{++last_id_, from, flight.to};
    while (!sender.waiting.empty() && flight.bytes < kSendBytes &&
           receiver.fits(sender.waiting.back().size)) {
      const ObjectInfo& object = flight.objects.emplace_back(std::move(sender.waiting.back()));
      sender.waiting.pop_back();
      send.objects.push_back({object.key, object.version});
      flight.bytes += object.size;
      receiver.incoming += object.size;
    }
    ++sender.sends;
    flights_[send.id] = std::move(flight);
    step_.commands.emplace_back(std::move(send));
    return true;
  }

  void land(CommandId id, bool arrived) {
    const auto node = flights_.extract(id);
    if (!node) return;
    const Flight& flight = node.mapped();
    if (const auto to = workers_.find(flight.to); to != workers_.end()) {
      to->second.incoming -= flight.bytes;
      if (arrived) to->second.bytes += flight.bytes;
    }
    const auto from = workers_.find(flight.from);
    if (from == workers_.end()) return;
    --from->second.sends;
    for (const ObjectInfo& object : flight.objects) {
      if (arrived) {
        senders_.erase(object.key);
      } else {
        from->second.waiting.push_back(object);
      }
    }
  }

  void on(const core::WorkerJoined& event) { workers_[event.worker].memory = event.memory; }
  void on(const core::WorkerLost& event) { workers_.erase(event.worker); }
  void on(const core::Usage& event) { workers_.at(event.worker).bytes = event.bytes; }
  void on(const core::ObjectsSaved& event) { land(event.send, true); }
  void on(const core::SendFailed& event) { land(event.send, false); }
  void on(const auto& /*event*/) {}

  void on(const core::Noticed& event) {
    const Duration wait = from_seconds(to_seconds(event.notice.time_left.value()) * share_waited_);
    workers_.at(event.worker).starts_at = now_ + wait;
    step_.commands.emplace_back(core::SetState{event.worker, WorkerState::draining});
    step_.commands.emplace_back(core::TakeStock{++last_id_, event.worker});
  }

  void on(const core::ObjectsListed& event) {
    for (const ObjectInfo& object : event.objects) {
      WorkerId& sender = senders_[object.key];
      if (workers_.contains(sender)) continue;
      sender = event.worker;
      workers_.at(sender).waiting.push_back(object);
    }
  }

  double share_waited_;
  TimePoint now_;
  CommandId last_id_ = 0;
  core::Step step_;
  std::map<WorkerId, Worker> workers_;
  std::unordered_map<std::string, WorkerId> senders_;
  std::unordered_map<CommandId, Flight> flights_;
};

}  // namespace

sim::Totals run_rival(const sim::Scenario& scenario, double share_waited) {
  Rival rival(share_waited);
  const auto decide = [&](const core::Event& event, TimePoint now) {
    return rival.step(event, now);
  };
  return sim::World(scenario, decide).run().totals;
}

}  // namespace sluice::waves
