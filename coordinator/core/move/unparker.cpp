#include "coordinator/core/move/unparker.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRunEvery = 1s;
// Replacements come close together, announced or not, and the first must not get everything.
constexpr Duration kQuietAfterJoin = 3s;
constexpr Duration kLongestPutOff = 30s;

}  // namespace

std::vector<WorkerId> Unparker::senders() const {
  std::vector<WorkerId> senders;
  for (const auto& [id, parking] : parking_) {
    if (parking.sends && view_.drains.all().empty()) senders.push_back(id);
  }
  return senders;
}

void Unparker::run() {
  const TimePoint now = context_.now();
  run_at_ = now + kRunEvery;
  const TimePoint put_off_at = std::exchange(put_off_at_, {}).value_or(now);
  for (auto& [id, parking] : parking_) {
    const Member& member = view_.members.at(id);
    const bool could_send = view_.drains.all().empty() && has_object_that_fits(member);
    if (could_send && !parking.sends) {
      if (now - put_off_at < kLongestPutOff && fleet_is_growing()) {
        put_off_at_ = put_off_at;
        continue;
      }
      parking.bytes_before = member.bytes;
      context_.request_plan();
    } else if (!could_send && !parking.sends && member.bytes < parking.bytes_before) {
      // This comes one run after the last Send, when the parked copies have been dropped.
      context_.note(LogLevel::info, {"unparked", member.name},
                    fmt::format("{} has returned {} to memory", member.name,
                                format_size(parking.bytes_before - member.bytes)),
                    "workers have room again");
    }
    if (!could_send && !parking.sends) parking.bytes_before = 0;
    parking.sends = could_send;
  }
}

std::optional<TimePoint> Unparker::wake_at() const {
  const auto needs_run = [&](const auto& entry) {
    const auto& [id, parking] = entry;
    return parking.sends || parking.bytes_before > 0 || view_.members.at(id).objects > 0;
  };
  if (std::ranges::none_of(parking_, needs_run)) return {};
  return run_at_;
}

bool Unparker::has_object_that_fits(const Member& parking) const {
  std::optional<std::uint64_t> most_room;
  for (const Member* member : view_.members.all()) {
    if (!member->stays() || member->parking) continue;
    most_room = std::max(most_room.value_or(0), member->room_in_memory());
  }
  const auto fits = [&](const auto& entry) { return entry.second.smallest <= most_room; };
  return std::ranges::any_of(view_.copies.sets_on(parking.id), [&](const CopySet* set) {
    return set->sender() == &parking &&
           (!set->in_flight.empty() || std::ranges::any_of(set->waiting, fits));
  });
}

bool Unparker::fleet_is_growing() const {
  return view_.expected.count(context_.now()) > 0 ||
         std::ranges::any_of(view_.members.all(), [&](const Member* member) {
           return !member->parking && context_.now() - member->connected_at < kQuietAfterJoin;
         });
}

}  // namespace sluice::core
