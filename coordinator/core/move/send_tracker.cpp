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

void Dispatcher::assign(WorkerId leaver, std::vector<Lane> lanes, std::size_t at_once) {
  if (!lanes.empty()) ready_.insert(leaver);
  routes_[leaver] = {std::move(lanes), at_once};
}

void Dispatcher::pump() {
  for (std::size_t objects = 0; !ready_.empty() && objects < kObjectsPerStep;) {
    const WorkerId leaver = ready_.extract(ready_.begin()).value();
    const Member& sender = state_.fleet.at(leaver);
    auto& [lanes, at_once] = routes_[leaver];
    for (Lane& lane : std::views::take(lanes, static_cast<std::ptrdiff_t>(at_once))) {
      while (!lane.orders.empty() && has_window(sender, lane.to, at_once)) {
        const CommandId id = state_.out.next_id();
        Inventory::Batch batch = next_batch(sender, lane, id);
        if (batch.objects.empty()) break;
        objects += batch.objects.size();
        launch(state_.drains.at(leaver), lane, id, std::move(batch));
      }
    }
    const auto used_up = [](const Lane& lane) { return lane.orders.empty(); };
    if (std::erase_if(lanes, used_up) > 0 && lanes.size() < at_once) state_.plan_is_stale = true;
  }
}

// Each Send has its own rate, since that of a lane of empty objects is next to nothing.
double Dispatcher::seconds_queued(const Path& path, const Member& sender) const {
  double on_wire = 0;
  for (const CommandId id : path.sends) {
    const Flight& flight = flights_.at(id);
    on_wire += static_cast<double>(flight.bytes_left) / flight.rate;
  }
  return std::max(on_wire, static_cast<double>(path.objects) * sender.link.object_seconds);
}

bool Dispatcher::has_window(const Member& sender, WorkerId to, std::size_t lanes_at_once) const {
  const auto it = paths_.find({sender.id, to});
  if (it == paths_.end()) {
    // The paths of earlier plans must run out first, or each plan would add to the sender's queue.
    const auto open = std::distance(paths_.lower_bound({sender.id, 0}),
                                    paths_.upper_bound({sender.id, UINT64_MAX}));
    return static_cast<std::size_t>(open) <= lanes_at_once;
  }
  const double enough = kSendSeconds * kSendsPerPath + sender.link.round_trip_seconds;
  return it->second.sends.size() < kSendsPerPath && seconds_queued(it->second, sender) < enough;
}

Inventory::Batch Dispatcher::next_batch(const Member& sender, Lane& lane, CommandId id) {
  Member& receiver = state_.fleet.at(lane.to);
  const double seconds = std::max(kSendSeconds, sender.link.round_trip_seconds);
  const auto enough_bytes = static_cast<std::uint64_t>(lane.rate * seconds) + 1;
  const auto most_objects = static_cast<std::size_t>(
      std::clamp(seconds / (sender.link.object_seconds + 1e-9), 1.0, double{kSendObjects}));

  Inventory::Batch batch;
  while (!lane.orders.empty() && batch.bytes < enough_bytes &&
         batch.objects.size() < most_objects) {
    Order& order = lane.orders.front();
    const std::uint64_t before = batch.bytes;
    // An order is sized by the mean object, so the last object may need room beyond it.
    const Inventory::BatchLimits limits{
        .enough_bytes = std::min(enough_bytes - before, order.bytes),
        .most_bytes = std::min(order.bytes + receiver.spare, receiver.free() - before),
        .most_objects = most_objects - batch.objects.size()};
    const bool took = state_.inventory.take(sender.id, order.lot, id, limits, batch);
    const std::uint64_t taken = batch.bytes - before;
    const std::uint64_t ordered = std::min(taken, order.bytes);
    receiver.spare -= taken - ordered;
    order.bytes -= ordered;
    if (!took || (taken > 0 && order.bytes == 0)) lane.orders.pop_front();
  }
  return batch;
}

void Dispatcher::launch(Drain& drain, const Lane& lane, CommandId id, Inventory::Batch batch) {
  const Ends ends{drain.worker, lane.to};
  Member& sender = state_.fleet.at(drain.worker);
  Member& receiver = state_.fleet.at(lane.to);
  const auto [it, opened] = paths_.try_emplace(ends);
  Path& path = it->second;
  if (opened) {
    path.expected_rate =
        std::max(lane.rate, std::min(sender.link.out.rate(), receiver.link.in.rate()));
    path.progress_at = path.last_send_ended_at = path.sample_began_at = state_.now;
    sender.link.out.open_path(path.expected_rate, state_.now);
    receiver.link.in.open_path(path.expected_rate, state_.now);
  }
  path.sends.push_back(id);
  path.objects += batch.objects.size();
  receiver.incoming += batch.bytes;
  flights_[id] = {ends, lane.rate, batch.bytes, batch.objects.size()};

  if (!drain.first_byte_at) drain.first_byte_at = state_.now;
  if (lane.last_resort && !std::exchange(drain.desperate, true)) {
    state_.out.note(
        LogLevel::info, {receiver.parking ? "park" : "relay", sender.name, drain.id},
        fmt::format("{} {} {}", sender.name,
                    receiver.parking ? "parks data on" : "relays data through", receiver.name),
        "it would be lost otherwise");
  }
  state_.out.push(Send{id, drain.worker, lane.to, std::move(batch.objects)});
}

void Dispatcher::settle(const Inventory::Settled& object, bool arrived) {
  const auto it = flights_.find(object.send);
  if (it == flights_.end()) return;
  Flight& flight = it->second;
  Path& path = paths_.at(flight.ends);
  state_.fleet.at(flight.ends.second).incoming -= object.size;
  flight.bytes_left -= object.size;
  --flight.objects_left;
  --path.objects;
  if (arrived) {
    flight.arrived.bytes += object.size;
    ++flight.arrived.objects;
    path.progress_at = state_.now;
  }
  if (flight.objects_left > 0) return;
  if (flight.arrived.objects > 0) {
    measure(flight);
  } else {
    state_.out.push(Abort{object.send, flight.ends.first});
  }
  end(object.send);
}

void Dispatcher::measure(const Flight& flight) {
  const TimePoint now = state_.now;
  Path& path = paths_.at(flight.ends);
  Member& sender = state_.fleet.at(flight.ends.first);
  Link& to = state_.fleet.at(flight.ends.second).link;
  sender.troubles.erase(flight.ends.second);
  sender.link.out.carried(flight.arrived.bytes, path.last_send_ended_at, now);
  to.in.carried(flight.arrived.bytes, path.last_send_ended_at, now);
  path.last_send_ended_at = now;

  path.sample.bytes += flight.arrived.bytes;
  path.sample.objects += flight.arrived.objects;
  path.sample.elapsed = now - path.sample_began_at;
  const bool goes_idle = path.sends.size() == 1;
  if (path.sample.elapsed < (goes_idle ? kShortestSample : kSampleLength)) return;
  const bool alone = path.sample.elapsed >= kSampleLength &&
                     !sender.link.out.contended_since(path.sample_began_at) &&
                     !to.in.contended_since(path.sample_began_at);
  learn_from_transfer(sender.link, to, std::exchange(path.sample, {}), alone, now);
  path.sample_began_at = now;
}

// Whatever the Send still has in flight waits again.
void Dispatcher::end(CommandId id) {
  const Flight flight = flights_.extract(id).mapped();
  Member& sender = state_.fleet.at(flight.ends.first);
  Member& receiver = state_.fleet.at(flight.ends.second);
  if (flight.objects_left > 0) {
    state_.inventory.put_back(sender.id, id);
    state_.plan_is_stale = true;
  }
  receiver.incoming -= flight.bytes_left;
  ready_.insert(sender.id);

  Path& path = paths_.at(flight.ends);
  path.objects -= flight.objects_left;
  std::erase(path.sends, id);
  if (!path.sends.empty()) return;
  sender.link.out.close_path(path.expected_rate, state_.now);
  receiver.link.in.close_path(path.expected_rate, state_.now);
  paths_.erase(flight.ends);
}

void Dispatcher::abort(Ends ends) {
  const std::vector<CommandId> sends = paths_.at(ends).sends;
  for (const CommandId id : sends) {
    state_.out.push(Abort{id, ends.first});
    end(id);
  }
}

void Dispatcher::blame(Ends ends, const std::string& cause) {
  Member& sender = state_.fleet.at(ends.first);
  Drain& drain = state_.drains.at(ends.first);
  const bool costly = state_.now - paths_.at(ends).progress_at >= kLeastPatience;
  const bool news = !sender.troubles.contains(ends.second);
  sender.failed_to_reach(ends.second, costly, state_.now);
  drain.last_failure =
      fmt::format("sending to {} failed: {}", state_.fleet.at(ends.second).name, cause);
  state_.out.note(news ? LogLevel::warning : LogLevel::debug,
                  {"send_failed", sender.name, drain.id}, sender.name, drain.last_failure);
  std::erase_if(routes_[ends.first].lanes,
                [&](const Lane& lane) { return lane.to == ends.second; });
}

void Dispatcher::fail(const SendFailed& failure) {
  const auto it = flights_.find(failure.send);
  if (it == flights_.end()) return;
  blame(it->second.ends, failure.cause);
  end(failure.send);
}

void Dispatcher::give_up_stalled() {
  std::size_t objects = 0;
  for (auto next = paths_.begin(); next != paths_.end() && objects < kObjectsPerStep;) {
    const auto& [ends, path] = *next++;
    const Member& sender = state_.fleet.at(ends.first);
    const auto deadline = state_.drains.at(ends.first).notices.deadline();
    const Duration base =
        deadline && *deadline > state_.now
            ? std::clamp((*deadline - state_.now) / 8, kLeastPatience, kMostPatience)
            : kMostPatience;
    // Patience doubles with each failure, so that a path that is only slow gets through in the end.
    const auto trouble = sender.troubles.find(ends.second);
    const std::uint32_t failures = trouble == sender.troubles.end() ? 0 : trouble->second.failures;
    const double allowed =
        seconds_queued(path, sender) * kSlowdownTolerated * (1 << std::min(failures, 10U));
    const Duration silent = state_.now - path.progress_at;
    if (silent < base + from_seconds(allowed)) continue;
    objects += path.objects;
    blame(ends, "nothing arrived for " + format_duration(silent));
    abort(ends);
  }
}

void Dispatcher::stop_sending_to(WorkerId receiver) {
  for (auto& [leaver, route] : routes_) {
    std::erase_if(route.lanes, [&](const Lane& lane) { return lane.to == receiver; });
  }
  if (!state_.fleet.at(receiver).link.in.carries_data()) return;
  for (auto next = paths_.begin(); next != paths_.end();) {
    const Ends ends = next++->first;
    if (ends.second == receiver) abort(ends);
  }
}

void Dispatcher::stop_sending_from(WorkerId leaver) {
  for (auto next = paths_.lower_bound({leaver, 0});
       next != paths_.end() && next->first.first == leaver;) {
    abort(next++->first);
  }
  routes_.erase(leaver);
  ready_.erase(leaver);
}

}  // namespace sluice::core
