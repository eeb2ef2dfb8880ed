#include "coordinator/core/measure/sampler.h"

#include <algorithm>
#include <utility>

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMiB = 1U << 20U;
constexpr std::uint64_t kLeastBudget = 8 * kMiB;
constexpr std::uint64_t kBytesPerBudgetByte = 20;
// A smaller first burst would mostly measure slow start, or a token bucket.
constexpr std::uint64_t kLeastFirstBurst = 6 * kMiB;
constexpr std::uint64_t kLeastBurst = kMiB;
constexpr double kBurstSeconds = 0.3;
constexpr std::uint64_t kLeastBursts = 8;
constexpr Duration kCheckEvery = 4s;
// A check needs this long to be started, to end, and to be acted on.
constexpr Duration kCheckTakes = 1500ms;
constexpr Duration kLongestProbe = 1s;

}  // namespace

void Sampler::run() {
  std::erase_if(progress_, [&](const auto& entry) { return !view_.reports.is_open(entry.first); });
  for (const auto& [worker, drain] : view_.drains.all()) {
    if (drain.phase != Phase::holding || copies_everything(drain, context_.policy())) continue;
    if (!drain.outlook.is_listed) continue;
    const UnsafeObjects unsafe = view_.copies.unsafe_on(worker);
    if (unsafe.objects == 0) continue;
    Progress& progress = progress_[drain.id];
    progress.budget = std::max(kLeastBudget, unsafe.bytes / kBytesPerBudgetByte);
    sample(drain, progress);
  }
}

bool Sampler::is_sampling(const Drain& drain) const {
  return !prober_.can_sample(view_.members.at(drain.worker), Direction::out);
}

bool Sampler::is_measuring(const Drain& drain, const std::vector<Outlook::Leg>& legs) const {
  const auto it = progress_.find(drain.id);
  if (it == progress_.end()) return false;
  return is_sampling(drain) || std::ranges::any_of(legs, [&](const Outlook::Leg& leg) {
           return is_unknown(drain, it->second, leg.to);
         });
}

// New paths may use half of the budget, and the rest is kept for the checks.
bool Sampler::is_unknown(const Drain& drain, const Progress& progress, WorkerId to) const {
  if (progress.tried.contains(to) || progress.spent > progress.budget / 2) return false;
  const Link& receiver = view_.links.at(to);
  return !receiver.has_received || untested(view_.links.at(drain.worker).out, receiver.in);
}

bool Sampler::check_is_due(const Drain& drain, const Progress& progress,
                           std::uint64_t bursts_left) const {
  const Duration estimate = from_seconds(drain.outlook.estimate.value_or(0));
  const TimePoint last_at = std::min(*drain.notices.deadline() - 2 * estimate,
                                     drain.outlook.starts_at.value_or(TimePoint::max())) -
                            kCheckTakes;
  const Duration span = last_at - progress.busy_at;
  const Duration pause =
      span <= kCheckTakes ? kCheckEvery
                          : span / std::clamp<std::int64_t>(span / kCheckEvery, 1,
                                                            static_cast<std::int64_t>(bursts_left));
  return context_.now() >= progress.busy_at + pause;
}

void Sampler::sample(const Drain& drain, Progress& progress) {
  const Member& leaver = view_.members.at(drain.worker);
  if (is_sampling(drain)) {
    progress.busy_at = context_.now();
    return;
  }
  const Link& link = view_.links.at(leaver.id);
  const std::uint64_t budget = progress.budget;
  const std::uint64_t left = budget - std::min(budget, progress.spent);
  if (left < kLeastBurst) return;
  const bool is_first = !is_measured(drain, link);
  const auto by_rate = static_cast<std::uint64_t>(link.out.rate() * kBurstSeconds);
  const std::uint64_t burst = std::min(left, std::max(is_first ? kLeastFirstBurst : 2 * kLeastBurst,
                                                      std::min(by_rate, budget / kLeastBursts)));

  const Member* receiver = nullptr;
  const auto urgency = [&](const Member& one) {
    return std::pair(is_unknown(drain, progress, one.id),
                     context_.now() - view_.links.at(one.id).in.measured_at());
  };
  for (const Outlook::Leg& leg : drain.outlook.legs) {
    const Member* next = view_.members.find(leg.to);
    if (next == nullptr || !prober_.can_sample(*next, Direction::in)) continue;
    if (!link.trusts(leg.to, context_.now())) continue;
    if (receiver == nullptr || urgency(*next) > urgency(*receiver)) receiver = next;
  }
  const bool is_urgent = is_first || (receiver != nullptr && urgency(*receiver).first);
  if (!is_urgent && !check_is_due(drain, progress, left / burst)) return;
  if (drain.outlook.legs.empty()) receiver = prober_.partner_for(leaver, Direction::out);
  if (receiver == nullptr) return;

  // Each burst begins with another group, so that every kind of object is measured in turn.
  std::vector<GroupId> groups;
  for (const Outlook::Leg& leg : drain.outlook.legs) {
    if (leg.to == receiver->id && leg.group && receiver->stays()) groups.push_back(*leg.group);
  }
  if (!groups.empty()) {
    std::ranges::rotate(
        groups, groups.begin() + static_cast<std::ptrdiff_t>(progress.bursts % groups.size()));
  }
  const auto sent = sends_.start_burst(leaver.id, receiver->id, groups, burst, left);
  if (!sent) prober_.start(leaver.id, receiver->id, kLongestProbe, burst);
  progress.spent += sent.value_or(burst);
  progress.tried.insert(receiver->id);
  progress.busy_at = context_.now();
  ++progress.bursts;
}

}  // namespace sluice::core
