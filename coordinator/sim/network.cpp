#include "coordinator/sim/network.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"

namespace sluice::sim {

void Network::set_bandwidth(std::size_t node, double bytes_per_second) {
  bandwidth_.at(node) = bytes_per_second;
  shares_are_stale_ = true;
}

Network::FlowId Network::start(std::size_t from, std::size_t to, double bytes, Duration overhead) {
  bytes = std::max(bytes, 1.0);
  flows_.push_back({++last_id_, from, to, bytes, to_seconds(overhead) / bytes});
  shares_are_stale_ = true;
  return last_id_;
}

double Network::stop(FlowId id) {
  const auto it = std::ranges::find(flows_, id, &Flow::id);
  SLUICE_CHECK(it != flows_.end());
  const double carried = it->carried;
  flows_.erase(it);
  shares_are_stale_ = true;
  return carried;
}

std::optional<Network::Arrival> Network::next_arrival() {
  share_links();
  std::optional<Arrival> first;
  for (const Flow& flow : flows_) {
    if (flow.rate <= 0) continue;
    const Duration in = from_seconds(std::max(0.0, flow.bytes - flow.carried) / flow.rate);
    if (!first || in < first->in) first = {flow.id, in};
  }
  return first;
}

void Network::advance(Duration time) {
  if (time == Duration{}) return;
  share_links();
  for (Flow& flow : flows_) flow.carried += flow.rate * to_seconds(time);
}

// Progressive filling: the link that offers its flows the least fixes their rates, and so on.
void Network::share_links() {
  if (!std::exchange(shares_are_stale_, false)) return;
  struct Side {
    double left = 0;
    double weight = 0;

    [[nodiscard]] double offer() const { return std::max(0.0, left) / weight; }
  };
  std::vector<Side> out(bandwidth_.size());
  std::vector<Side> in(bandwidth_.size());
  const auto weight = [&](const Flow& flow) {
    return 1 + flow.overhead_per_byte * bandwidth_[flow.from];
  };

  std::vector<Flow*> open;
  open.reserve(flows_.size());
  for (Flow& flow : flows_) {
    out[flow.from] = {bandwidth_[flow.from], out[flow.from].weight + weight(flow)};
    in[flow.to] = {bandwidth_[flow.to], in[flow.to].weight + 1};
    open.push_back(&flow);
  }
  while (!open.empty()) {
    double least = INFINITY;
    for (Flow* flow : open) {
      flow->rate = std::min(out[flow->from].offer(), in[flow->to].offer());
      least = std::min(least, flow->rate);
    }
    std::erase_if(open, [&](const Flow* flow) {
      if (flow->rate > least * (1 + 1e-9)) return false;
      out[flow->from].left -= flow->rate * weight(*flow);
      out[flow->from].weight -= weight(*flow);
      in[flow->to].left -= flow->rate;
      in[flow->to].weight -= 1;
      return true;
    });
  }
}

}  // namespace sluice::sim
