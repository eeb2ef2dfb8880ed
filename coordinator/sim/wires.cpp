#include "coordinator/sim/wires.h"

#include <algorithm>

namespace sluice::sim {

using namespace std::chrono_literals;

void Wires::send(Batch batch) {
  Path& path = paths_[{batch.from, batch.to}];
  path.queue.push_back(std::move(batch));
  if (path.queue.size() == 1) begin(path);
}

void Wires::begin(Path& path) {
  const Batch& batch = path.queue.front();
  path.flow =
      network_.start(batch.from, batch.to, static_cast<double>(batch.bytes), batch.overhead);
  path.began_at = clock_.now();
  flowing_[path.flow] = &path;
}

Wires::Batch Wires::pop(Path& path) {
  Batch batch = std::move(path.queue.front());
  batch.carried = network_.stop(path.flow);
  carried_ += batch.carried;
  flowing_.erase(path.flow);
  path.queue.pop_front();
  if (!path.queue.empty()) begin(path);
  return batch;
}

void Wires::record(Path& path) {
  constexpr Duration kLongestGap = 1s;
  const Batch& batch = path.queue.front();
  const Duration began_at = path.began_at.time_since_epoch();
  if (!path.stream || began_at - streams_[*path.stream].ended_at > kLongestGap) {
    path.stream = streams_.size();
    streams_.push_back({batch.from, batch.to, began_at});
  }
  streams_[*path.stream].ended_at = clock_.now().time_since_epoch();
  streams_[*path.stream].bytes += batch.bytes;
}

void Wires::on_arrival(Network::FlowId flow) {
  Path& path = *flowing_.at(flow);
  record(path);
  on_end_(pop(path), true);
}

void Wires::abort(CommandId id) {
  for (const auto& [flow, path] : flowing_) {
    const auto it =
        std::ranges::find(path->queue, id, [](const Batch& batch) { return batch.send.id; });
    if (it == path->queue.end()) continue;
    if (it == path->queue.begin()) {
      pop(*path);
    } else {
      path->queue.erase(it);
    }
    return;
  }
}

void Wires::cut(std::size_t worker) {
  for (auto& [ends, path] : paths_) {
    if (ends.first != worker && ends.second != worker) continue;
    while (!path.queue.empty()) on_end_(pop(path), false);
  }
}

void Wires::probe(std::size_t from, std::size_t to, Duration length, Duration per_object,
                  std::function<void(std::optional<ProbeResult>)> done) {
  constexpr double kEndless = 1e30;
  const Network::FlowId flow = network_.start(from, to, kEndless);
  clock_.after(length, [this, flow, length, per_object, done = std::move(done)] {
    const auto bytes = static_cast<std::uint64_t>(network_.stop(flow));
    carried_ += static_cast<double>(bytes);
    if (bytes == 0) return done({});
    const auto tiny = std::clamp<Duration::rep>(length / (4 * per_object + 1ns), 1, 256);
    const ProbeResult result{.round_trip = 2 * kOneWayDelay,
                             .bulk = {bytes, 1, length},
                             .small = {0, static_cast<std::uint64_t>(tiny), tiny * per_object}};
    clock_.after(result.small.elapsed, [result, done] { done(result); });
  });
}

}  // namespace sluice::sim
