#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "coordinator/core/commands.h"
#include "coordinator/sim/clock.h"
#include "coordinator/sim/network.h"
#include "coordinator/sim/outcome.h"

namespace sluice::sim {

inline constexpr Duration kOneWayDelay = std::chrono::microseconds{250};

// The simulated transfer engines: batches that follow each other on each path, and probes.
class Wires {
 public:
  struct Batch {
    core::Send send;
    std::size_t from = 0;
    std::size_t to = 0;
    std::uint64_t bytes = 0;
    Duration overhead{};
    bool is_early = false;
    // How many of its bytes had crossed when it ended.
    double carried = 0;
  };

  // `on_end` is called once for each batch, unless it is aborted.
  Wires(Network& network, Clock& clock, std::function<void(Batch, bool arrived)> on_end)
      : network_(network), clock_(clock), on_end_(std::move(on_end)) {}

  void send(Batch batch);
  void abort(CommandId id);
  // Fails every batch to or from the worker.
  void cut(std::size_t worker);
  void on_arrival(Network::FlowId flow);

  void probe(std::size_t from, std::size_t to, Duration length, Duration per_object,
             std::function<void(std::optional<ProbeResult>)> done);

  [[nodiscard]] std::uint64_t bytes_carried() const { return static_cast<std::uint64_t>(carried_); }
  [[nodiscard]] std::vector<Stream> take_streams() { return std::move(streams_); }

 private:
  struct Path {
    std::deque<Batch> queue;
    // The flow of the first in the queue.
    Network::FlowId flow = 0;
    TimePoint began_at;
    std::optional<std::size_t> stream;
  };

  void begin(Path& path);
  Batch pop(Path& path);
  void record(Path& path);

  Network& network_;
  Clock& clock_;
  std::function<void(Batch, bool)> on_end_;
  std::map<std::pair<std::size_t, std::size_t>, Path> paths_;
  std::map<Network::FlowId, Path*> flowing_;
  std::vector<Stream> streams_;
  double carried_ = 0;
};

}  // namespace sluice::sim
