#include "coordinator/server/heartbeats.h"

namespace sluice::server {
namespace {

// Each change costs a list for every worker, so the work grows with the square of their number.
constexpr std::size_t kLargestFleetToldAtOnce = 32;

}  // namespace

void Heartbeats::beat() {
  for (const auto& [id, member] : members_.all()) {
    connections_.send(member.connection, control::Alive{epoch_});
  }
  send_peers();
}

void Heartbeats::spread_changes() {
  if (members_.all().size() <= kLargestFleetToldAtOnce) send_peers();
}

void Heartbeats::send_peers() {
  if (std::exchange(roster_sent_, members_.roster()) == members_.roster()) return;
  const control::Message peers = control::Peers{members_.locate(host_.core().peers())};
  for (const auto& [id, member] : members_.all()) connections_.send(member.connection, peers);
}

}  // namespace sluice::server
