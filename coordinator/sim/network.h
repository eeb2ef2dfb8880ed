#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::sim {

// Links that are shared max-min fairly among the flows that cross them.
class Network {
 public:
  using FlowId = std::uint64_t;

  explicit Network(std::size_t nodes) : bandwidth_(nodes) {}

  void set_bandwidth(std::size_t node, double bytes_per_second);

  // `overhead` is time that the sender spends on the flow beyond its bytes, and so not on others.
  FlowId start(std::size_t from, std::size_t to, double bytes, Duration overhead = {});
  // Returns the bytes that the flow has carried.
  double stop(FlowId id);

  // The flow that ends next, and how soon.
  struct Arrival {
    FlowId flow = 0;
    Duration in{};
  };
  [[nodiscard]] std::optional<Arrival> next_arrival();
  void advance(Duration time);

 private:
  struct Flow {
    FlowId id = 0;
    std::size_t from = 0;
    std::size_t to = 0;
    double bytes = 0;
    double overhead_per_byte = 0;
    double carried = 0;
    double rate = 0;
  };

  void share_links();

  std::vector<double> bandwidth_;
  std::vector<Flow> flows_;
  FlowId last_id_ = 0;
  bool shares_are_stale_ = false;
};

}  // namespace sluice::sim
