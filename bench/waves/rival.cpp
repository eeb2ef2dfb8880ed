#include "bench/waves/rival.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>

#include "coordinator/sim/world.h"

namespace sluice::waves {
namespace {

constexpr std::size_t kSendsInPendingSend = 4;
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
      while (worker.sends < kSendsInPendingSend && !worker.waiting.empty() &&
             send_batch(id, worker)) {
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

  struct PendingSend {
    WorkerId from = 0;
    WorkerId to = 0;
    std::vector<ObjectInfo> objects;
    std::uint64_t bytes = 0;
  };

  bool send_batch(WorkerId from, Worker& sender) {
    PendingSend pending{from};
    for (const auto& [id, worker] : workers_) {
      if (worker.starts_at || !worker.fits(sender.waiting.back().size)) continue;
      if (pending.to == 0 || worker.share() < workers_[pending.to].share()) pending.to = id;
    }
    if (pending.to == 0) return false;

    Worker& receiver = workers_[pending.to];
    core::Send send{++last_id_, from, pending.to};
    while (!sender.waiting.empty() && pending.bytes < kSendBytes &&
           receiver.fits(sender.waiting.back().size)) {
      const ObjectInfo& object = pending.objects.emplace_back(std::move(sender.waiting.back()));
      sender.waiting.pop_back();
      send.objects.push_back({object.key, object.version});
      pending.bytes += object.size;
      receiver.incoming += object.size;
    }
    ++sender.sends;
    send_by_first_key_[send.objects.front().key] = send.id;
    pending_[send.id] = std::move(pending);
    step_.commands.emplace_back(std::move(send));
    return true;
  }

  void finish(CommandId id, bool arrived) {
    const auto node = pending_.extract(id);
    if (!node) return;
    const PendingSend& pending = node.mapped();
    send_by_first_key_.erase(pending.objects.front().key);
    if (const auto to = workers_.find(pending.to); to != workers_.end()) {
      to->second.incoming -= pending.bytes;
      if (arrived) to->second.bytes += pending.bytes;
    }
    const auto from = workers_.find(pending.from);
    if (from == workers_.end()) return;
    --from->second.sends;
    for (const ObjectInfo& object : pending.objects) {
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
  void on(const core::SendFailed& event) { finish(event.send, false); }
  void on(const auto& /*event*/) {}

  void on(const core::Noticed& event) {
    const Duration wait = from_seconds(to_seconds(event.notice.time_left.value()) * share_waited_);
    workers_.at(event.worker).starts_at = now_ + wait;
    step_.commands.emplace_back(core::SetState{event.worker, WorkerState::draining});
    step_.commands.emplace_back(core::ListObjects{event.worker});
  }

  // A Send of this policy arrives whole, so its first object stands for it.
  void on(const core::CopiesReported& event) {
    for (const ObjectInfo& object : event.objects) {
      if (const auto send = send_by_first_key_.extract(object.key)) finish(send.mapped(), true);
    }
    const auto is_leaver = [&](WorkerId id) {
      return workers_.contains(id) && workers_.at(id).starts_at.has_value();
    };
    if (event.holders.empty() || !std::ranges::all_of(event.holders, is_leaver)) return;
    for (const ObjectInfo& object : event.objects) {
      WorkerId& sender = senders_[object.key];
      if (workers_.contains(sender)) continue;
      sender = event.holders.back();
      workers_.at(sender).waiting.push_back(object);
    }
  }

  double share_waited_;
  TimePoint now_;
  CommandId last_id_ = 0;
  core::Step step_;
  std::map<WorkerId, Worker> workers_;
  std::unordered_map<std::string, WorkerId> senders_;
  std::unordered_map<std::string, CommandId> send_by_first_key_;
  std::unordered_map<CommandId, PendingSend> pending_;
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
