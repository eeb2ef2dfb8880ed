#include "coordinator/core/drain/fallback.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace sluice::core {
namespace {

constexpr std::chrono::seconds kFallbackLasts{1};
constexpr std::size_t kMostFallbackPeers = 128;

}  // namespace

void FallbackUpdater::update(Context& context, const Drain& drain, const plan::Problem& problem,
                             const plan::Route& route) {
  std::map<WorkerId, std::uint64_t> bytes;
  for (const plan::Leg& leg : route.legs) {
    const plan::Receiver& receiver = problem.receivers[leg.receiver];
    // A relay needs the host, to pass the data on.
    if (receiver.tier != plan::Tier::relay) bytes[receiver.id] += leg.bytes;
  }

  Fallback fallback{drain.worker, drain.notices.list(context.now())};
  std::vector<WorkerId> receivers;
  for (const auto& [receiver, share] : bytes) {
    fallback.shares.push_back({receiver, share});
    receivers.push_back(receiver);
  }
  const auto gist = std::tuple(drain.notices.sources(), drain.notices.deadline(), receivers);
  auto told = std::tie(sources_, deadline_, receivers_);
  if (gist == told && context.now() < expires_at_) return;
  told = gist;
  expires_at_ = context.now() + kFallbackLasts;
  context.issue(std::move(fallback));
}

// A suspect worker stays on the list, since a leaver may reach it when the host cannot.
std::vector<Share> find_fallback_peers(const Members& members) {
  std::vector<const Member*> stayers;
  std::ranges::copy_if(members.all(), std::back_inserter(stayers), &Member::may_stay);
  // Parking is the last resort, so it must not be the first to fall off the list.
  std::ranges::sort(stayers, std::greater{}, [](const Member* member) {
    return std::tuple{member->parking, !member->at_risk, member->room(), member->id};
  });
  std::vector<Share> peers;
  for (const Member* member : stayers) {
    if (peers.size() < kMostFallbackPeers) peers.push_back({member->id, member->room()});
  }
  return peers;
}

}  // namespace sluice::core
