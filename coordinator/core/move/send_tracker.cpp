#include "coordinator/core/move/send_tracker.h"

#include <algorithm>
#include <ranges>

#include "base/format.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Short Sends keep the plan free to change, and lose little when the machine dies. A few of them
// in flight keep the path busy while the acknowledgement of the first is on its way.
constexpr double kSendSeconds = 0.1;
constexpr std::size_t kSendObjects = 2048;
constexpr std::size_t kSendsPerPath = 3;
constexpr std::size_t kObjectsPerStep = 8192;

constexpr Duration kSampleLength = 500ms;
// A shorter transfer mostly measures latency.
constexpr Duration kShortestSample = 50ms;

constexpr Duration kLeastPatience = 1s;
constexpr Duration kMostPatience = 3s;
constexpr double kSlowdownTolerated = 4;

}  // namespace

void SendTracker::assign(WorkerId leaver, std::vector<Path> paths, std::size_t at_once) {
  if (!paths.empty()) ready_.insert(leaver);
  routes_[leaver] = {std::move(paths), at_once};
}

void SendTracker::pump() {
  for (std::size_t objects = 0; !ready_.empty() && objects < kObjectsPerStep;) {
    const WorkerId leaver = ready_.extract(ready_.begin()).value();
    const Member& sender = state_.fleet.at(leaver);
    auto& [paths, at_once] = routes_[leaver];
    for (Path& path : std::views::take(paths, static_cast<std::ptrdiff_t>(at_once))) {
      while (!path.orders.empty() && has_window(sender, path.to, at_once)) {
        const CommandId id = state_.out.next_id();
        KnownCopies::Batch batch = next_batch(sender, path, id);
        if (batch.objects.empty()) break;
        objects += batch.objects.size();
        launch(state_.drains.at(leaver), path, id, std::move(batch));
      }
    }
    const auto used_up = [](const Path& path) { return path.orders.empty(); };
    if (std::erase_if(paths, used_up) > 0 && paths.size() < at_once) state_.plan_is_stale = true;
  }
}

// Each Send has its own rate, since that of a lane of empty objects is next to nothing.
double SendTracker::seconds_queued(const OpenPath& in_use, const Member& sender) const {
  double on_wire = 0;
  for (const CommandId id : in_use.sends) {
    const PendingSend& pending = pending_.at(id);
    on_wire += static_cast<double>(pending.bytes_left) / pending.rate;
  }
  return std::max(on_wire, static_cast<double>(in_use.objects) * sender.link.object_seconds);
}

bool SendTracker::has_window(const Member& sender, WorkerId to, std::size_t paths_at_once) const {
  const auto it = open_paths_.find({sender.id, to});
  if (it == open_paths_.end()) {
    // The paths of earlier plans must run out first, or each plan would add to the sender's queue.
    const auto open = std::distance(open_paths_.lower_bound({sender.id, 0}),
                                    open_paths_.upper_bound({sender.id, UINT64_MAX}));
    return static_cast<std::size_t>(open) <= paths_at_once;
  }
  const double enough = kSendSeconds * kSendsPerPath + sender.link.round_trip_seconds;
  return it->second.sends.size() < kSendsPerPath && seconds_queued(it->second, sender) < enough;
}

KnownCopies::Batch SendTracker::next_batch(const Member& sender, Path& path, CommandId id) {
  Member& receiver = state_.fleet.at(path.to);
  const double seconds = std::max(kSendSeconds, sender.link.round_trip_seconds);
  const auto enough_bytes = static_cast<std::uint64_t>(path.rate * seconds) + 1;
  const auto most_objects = static_cast<std::size_t>(
      std::clamp(seconds / (sender.link.object_seconds + 1e-9), 1.0, double{kSendObjects}));

  KnownCopies::Batch batch;
  while (!path.orders.empty() && batch.bytes < enough_bytes &&
         batch.objects.size() < most_objects) {
    Order& order = path.orders.front();
    const std::uint64_t before = batch.bytes;
    // An order is sized by the mean object, so the last object may need room beyond it.
    const KnownCopies::BatchLimits limits{
        .enough_bytes = std::min(enough_bytes - before, order.bytes),
        .most_bytes = std::min(order.bytes + receiver.spare, receiver.free() - before),
        .most_objects = most_objects - batch.objects.size()};
    const bool took = state_.copies.take(sender.id, order.group, id, limits, batch);
    const std::uint64_t taken = batch.bytes - before;
    const std::uint64_t ordered = std::min(taken, order.bytes);
    receiver.spare -= taken - ordered;
    order.bytes -= ordered;
    if (!took || (taken > 0 && order.bytes == 0)) path.orders.pop_front();
  }
  return batch;
}

void SendTracker::launch(Drain& drain, const Path& path, CommandId id, KnownCopies::Batch batch) {
  const Ends ends{drain.worker, path.to};
  Member& sender = state_.fleet.at(drain.worker);
  Member& receiver = state_.fleet.at(path.to);
  const auto [it, opened] = open_paths_.try_emplace(ends);
  OpenPath& in_use = it->second;
  if (opened) {
    in_use.expected_rate =
        std::max(path.rate, std::min(sender.link.out.rate(), receiver.link.in.rate()));
    in_use.progress_at = in_use.last_send_ended_at = in_use.sample_began_at = state_.now;
    sender.link.out.open_path(in_use.expected_rate, state_.now);
    receiver.link.in.open_path(in_use.expected_rate, state_.now);
  }
  in_use.sends.push_back(id);
  in_use.objects += batch.objects.size();
  receiver.incoming += batch.bytes;
  pending_[id] = {ends, path.rate, batch.bytes, batch.objects.size()};

  if (!drain.first_byte_at) drain.first_byte_at = state_.now;
  if (path.last_resort && !std::exchange(drain.uses_last_resort, true)) {
    state_.out.note(
        LogLevel::info, {receiver.parking ? "park" : "relay", sender.name, drain.id},
        fmt::format("{} {} {}", sender.name,
                    receiver.parking ? "parks data on" : "relays data through", receiver.name),
        "it would be lost otherwise");
  }
  state_.out.push(Send{id, drain.worker, path.to, std::move(batch.objects)});
}

void SendTracker::settle(const KnownCopies::Settled& object, bool arrived) {
  const auto it = pending_.find(object.send);
  if (it == pending_.end()) return;
  PendingSend& pending = it->second;
  OpenPath& in_use = open_paths_.at(pending.ends);
  state_.fleet.at(pending.ends.second).incoming -= object.size;
  pending.bytes_left -= object.size;
  --pending.objects_left;
  --in_use.objects;
  if (arrived) {
    pending.arrived.bytes += object.size;
    ++pending.arrived.objects;
    in_use.progress_at = state_.now;
  }
  if (pending.objects_left > 0) return;
  if (pending.arrived.objects > 0) {
    measure(pending);
  } else {
    state_.out.push(Abort{object.send, pending.ends.first});
  }
  end(object.send);
}

void SendTracker::measure(const PendingSend& pending) {
  const TimePoint now = state_.now;
  OpenPath& in_use = open_paths_.at(pending.ends);
  Member& sender = state_.fleet.at(pending.ends.first);
  Link& to = state_.fleet.at(pending.ends.second).link;
  sender.backoffs.erase(pending.ends.second);
  sender.link.out.carried(pending.arrived.bytes, in_use.last_send_ended_at, now);
  to.in.carried(pending.arrived.bytes, in_use.last_send_ended_at, now);
  in_use.last_send_ended_at = now;

  in_use.sample.bytes += pending.arrived.bytes;
  in_use.sample.objects += pending.arrived.objects;
  in_use.sample.elapsed = now - in_use.sample_began_at;
  const bool goes_idle = in_use.sends.size() == 1;
  if (in_use.sample.elapsed < (goes_idle ? kShortestSample : kSampleLength)) return;
  const bool alone = in_use.sample.elapsed >= kSampleLength &&
                     !sender.link.out.contended_since(in_use.sample_began_at) &&
                     !to.in.contended_since(in_use.sample_began_at);
  learn_from_transfer(sender.link, to, std::exchange(in_use.sample, {}), alone, now);
  in_use.sample_began_at = now;
}

// Whatever the Send still has in flight waits again.
void SendTracker::end(CommandId id) {
  const PendingSend pending = pending_.extract(id).mapped();
  Member& sender = state_.fleet.at(pending.ends.first);
  Member& receiver = state_.fleet.at(pending.ends.second);
  if (pending.objects_left > 0) {
    state_.copies.put_back(sender.id, id);
    state_.plan_is_stale = true;
  }
  receiver.incoming -= pending.bytes_left;
  ready_.insert(sender.id);

  OpenPath& in_use = open_paths_.at(pending.ends);
  in_use.objects -= pending.objects_left;
  std::erase(in_use.sends, id);
  if (!in_use.sends.empty()) return;
  sender.link.out.close_path(in_use.expected_rate, state_.now);
  receiver.link.in.close_path(in_use.expected_rate, state_.now);
  open_paths_.erase(pending.ends);
}

void SendTracker::abort(Ends ends) {
  const std::vector<CommandId> sends = open_paths_.at(ends).sends;
  for (const CommandId id : sends) {
    state_.out.push(Abort{id, ends.first});
    end(id);
  }
}

void SendTracker::blame(Ends ends, const std::string& cause) {
  Member& sender = state_.fleet.at(ends.first);
  Drain& drain = state_.drains.at(ends.first);
  const bool costly = state_.now - open_paths_.at(ends).progress_at >= kLeastPatience;
  const bool news = !sender.backoffs.contains(ends.second);
  sender.failed_to_reach(ends.second, costly, state_.now);
  drain.last_failure =
      fmt::format("sending to {} failed: {}", state_.fleet.at(ends.second).name, cause);
  state_.out.note(news ? LogLevel::warning : LogLevel::debug,
                  {"send_failed", sender.name, drain.id}, sender.name, drain.last_failure);
  std::erase_if(routes_[ends.first].paths,
                [&](const Path& path) { return path.to == ends.second; });
}

void SendTracker::fail(const SendFailed& failure) {
  const auto it = pending_.find(failure.send);
  if (it == pending_.end()) return;
  blame(it->second.ends, failure.cause);
  end(failure.send);
}

void SendTracker::give_up_stalled() {
  std::size_t objects = 0;
  for (auto next = open_paths_.begin(); next != open_paths_.end() && objects < kObjectsPerStep;) {
    const auto& [ends, in_use] = *next++;
    const Member& sender = state_.fleet.at(ends.first);
    const auto deadline = state_.drains.at(ends.first).notices.deadline();
    const Duration base =
        deadline && *deadline > state_.now
            ? std::clamp((*deadline - state_.now) / 8, kLeastPatience, kMostPatience)
            : kMostPatience;
    // Patience doubles with each failure, so that a path that is only slow gets through in the end.
    const auto trouble = sender.backoffs.find(ends.second);
    const std::uint32_t failures = trouble == sender.backoffs.end() ? 0 : trouble->second.failures;
    const double allowed =
        seconds_queued(in_use, sender) * kSlowdownTolerated * (1 << std::min(failures, 10U));
    const Duration silent = state_.now - in_use.progress_at;
    if (silent < base + from_seconds(allowed)) continue;
    objects += in_use.objects;
    blame(ends, "nothing arrived for " + format_duration(silent));
    abort(ends);
  }
}

void SendTracker::stop_sending_to(WorkerId receiver) {
  for (auto& [leaver, route] : routes_) {
    std::erase_if(route.paths, [&](const Path& path) { return path.to == receiver; });
  }
  if (!state_.fleet.at(receiver).link.in.carries_data()) return;
  for (auto next = open_paths_.begin(); next != open_paths_.end();) {
    const Ends ends = next++->first;
    if (ends.second == receiver) abort(ends);
  }
}

void SendTracker::stop_sending_from(WorkerId leaver) {
  for (auto next = open_paths_.lower_bound({leaver, 0});
       next != open_paths_.end() && next->first.first == leaver;) {
    abort(next++->first);
  }
  routes_.erase(leaver);
  ready_.erase(leaver);
}

}  // namespace sluice::core
