// A maximum flow through time. Time is cut at every notice, join and death. In each interval a
// worker is a node, tied to one switch by its link, and to itself in the next interval by its
// memory.

#include "bench/waves/bound.h"

#include <set>
#include <vector>

// GCC 12 sees uninitialised values in the edge iterators that are not there.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/push_relabel_max_flow.hpp>

#include "base/vocabulary.h"

namespace sluice::waves {
namespace {

using Traits = boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>;
using Graph = boost::adjacency_list<
    boost::vecS, boost::vecS, boost::directedS, boost::no_property,
    boost::property<
        boost::edge_capacity_t, std::int64_t,
        boost::property<boost::edge_residual_capacity_t, std::int64_t,
                        boost::property<boost::edge_reverse_t, Traits::edge_descriptor>>>>;

void connect(Graph& graph, std::size_t from, std::size_t to, std::uint64_t capacity) {
  const auto forward = boost::add_edge(from, to, graph).first;
  const auto backward = boost::add_edge(to, from, graph).first;
  boost::put(boost::edge_capacity, graph, forward, static_cast<std::int64_t>(capacity));
  boost::put(boost::edge_reverse, graph, forward, backward);
  boost::put(boost::edge_reverse, graph, backward, forward);
}

std::uint64_t bytes_on(const sim::WorkerSpec& worker) {
  std::uint64_t bytes = 0;
  for (const sim::ObjectGroup& group : worker.objects) bytes += group.count * group.size;
  return bytes;
}

Duration death_of(const sim::WorkerSpec& worker) {
  return worker.notice_at ? *worker.notice_at + worker.grace.value() : Duration::max();
}

}  // namespace

std::uint64_t bytes_at_stake(const sim::Scenario& scenario) {
  std::uint64_t bytes = 0;
  for (const sim::WorkerSpec& worker : scenario.workers) {
    if (worker.notice_at) bytes += bytes_on(worker);
  }
  return bytes;
}

std::uint64_t most_savable(const sim::Scenario& scenario, double link_share) {
  std::set<Duration> moments;
  for (const sim::WorkerSpec& worker : scenario.workers) {
    if (worker.joins_at) moments.insert(*worker.joins_at);
    if (worker.notice_at) moments.insert({*worker.notice_at, death_of(worker)});
  }
  const std::vector<Duration> cuts(moments.begin(), moments.end());

  Graph graph(cuts.size());  // the switches
  const std::size_t source = boost::add_vertex(graph);
  const std::size_t sink = boost::add_vertex(graph);
  for (const sim::WorkerSpec& worker : scenario.workers) {
    if (!worker.joins_at) continue;
    std::size_t node = boost::add_vertex(graph);
    if (worker.notice_at) {
      connect(graph, source, node, bytes_on(worker));
    } else {
      connect(graph, node, sink, worker.memory - bytes_on(worker));
    }
    for (std::size_t k = 0; k + 1 < cuts.size() && cuts[k] < death_of(worker); ++k) {
      if (cuts[k] < *worker.joins_at) continue;
      const auto link = static_cast<std::uint64_t>(worker.bandwidth * link_share *
                                                   to_seconds(cuts[k + 1] - cuts[k]));
      connect(graph, k, node, link);
      if (!worker.notice_at) continue;  // it only ever fills up, so one node will do
      if (cuts[k] >= *worker.notice_at) connect(graph, node, k, link);
      const std::size_t next = boost::add_vertex(graph);
      connect(graph, node, next, worker.memory);
      node = next;
    }
  }
  return static_cast<std::uint64_t>(boost::push_relabel_max_flow(graph, source, sink));
}

}  // namespace sluice::waves
