#include "coordinator/core/drain/fallback.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

namespace sluice::core {
namespace {

constexpr std::chrono::seconds kFallbackLasts{1};
constexpr std::size_t kMostFallbackPeers = 128;

}  // namespace

void open_fallback(State& state, const Drain& drain) {
  if (state.options.fallbacks)
    state.out.push(Fallback{drain.worker, drain.notices.list(state.now)});
}

void update_fallback(State& state, Drain& drain, const plan::Problem& problem,
                     const plan::Route& route) {
  if (!state.options.fallbacks) return;
  std::map<WorkerId, std::uint64_t> bytes;
  for (const plan::Leg& leg : route.legs) {
    const plan::Receiver& receiver = problem.receivers[leg.receiver];
    // A relay needs the host, to pass the data on.
    if (receiver.tier != plan::Tier::relay) bytes[receiver.id] += leg.bytes;
  }

  Fallback fallback{drain.worker, drain.notices.list(state.now)};
  Drain::FallbackGist gist{drain.notices.sources(), drain.notices.deadline()};
  for (const auto& [receiver, share] : bytes) {
    fallback.shares.push_back({receiver, share});
    gist.receivers.push_back(receiver);
  }
  if (gist == drain.fallback && state.now < drain.fallback_expires_at) return;
  drain.fallback = std::move(gist);
  drain.fallback_expires_at = state.now + kFallbackLasts;
  state.out.push(std::move(fallback));
}

std::vector<Share> find_fallback_peers(const Members& fleet) {
  std::vector<const Member*> stayers;
  for (const auto& [id, member] : fleet.members()) {
    if (!member.leaving) stayers.push_back(&member);
  }
  // Parking is the last resort, so it must not be the first to fall off the list.
  std::ranges::sort(stayers, std::greater{}, [](const Member* member) {
    return std::tuple{member->parking, !member->at_risk, member->free(), member->id};
  });
  std::vector<Share> peers;
  for (const Member* member : stayers) {
    if (peers.size() < kMostFallbackPeers) peers.push_back({member->id, member->free()});
  }
  return peers;
}

}  // namespace sluice::core
