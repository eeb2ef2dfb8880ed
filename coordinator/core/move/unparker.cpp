#include "coordinator/core/move/unparker.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/format.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookEvery = 1s;
constexpr Duration kPatience = 10s;
constexpr double kSlowestRate = 2e6;
constexpr std::size_t kSendsInFlight = 2;
constexpr std::uint64_t kReturnBytes = 64 << 20;
constexpr std::size_t kReturnObjects = 2048;
// Each send goes to the least loaded worker, so this many for each leave them about level.
constexpr std::uint64_t kSendsPerWorker = 8;
// Replacements come close together, announced or not, and the first must not get everything.
constexpr Duration kQuietAfterJoin = 3s;
constexpr Duration kLongestPutOff = 30s;

}  // namespace

std::optional<TimePoint> Unparker::wake_at() const {
  const auto has_objects = [&](const auto& entry) {
    const Member* parking = state_.fleet.find(entry.first);
    return parking == nullptr || parking->usage.objects > 0;
  };
  if (!round_ && (!state_.drains.empty() || std::ranges::none_of(parkings_, has_objects)))
    return {};
  return look_at_;
}

void Unparker::run() {
  look_at_ = state_.now + kLookEvery;
  std::erase_if(parkings_, [&](const auto& entry) { return !state_.fleet.find(entry.first); });
  if (!round_) return begin_round();

  std::vector<CommandId> stalled;
  for (const auto& [id, pending] : round_->pending_sends) {
    const bool broken = !parkings_.contains(round_->parking) || !state_.fleet.find(pending.to);
    if (broken || pending.give_up_at <= state_.now) stalled.push_back(id);
  }
  for (const CommandId id : stalled) {
    state_.out.push(Abort{id, round_->parking});
    abandon(id);
  }
  if (round_->stock_request != 0 && round_->give_up_at <= state_.now) return round_.reset();
  continue_round();
}

std::uint64_t Unparker::most_room() const {
  std::uint64_t most = 0;
  for (const auto& [id, member] : state_.fleet.members()) {
    if (!member.leaving && !member.parking) most = std::max(most, member.free_memory());
  }
  return most;
}

bool Unparker::fleet_is_growing() const {
  return state_.fleet.expected(state_.now) > 0 ||
         std::ranges::any_of(state_.fleet.roster(), [&](const Member* member) {
           return !member->parking && state_.now - member->joined_at < kQuietAfterJoin;
         });
}

void Unparker::begin_round() {
  const std::optional<TimePoint> put_off_at = std::exchange(put_off_at_, {});
  const std::uint64_t room = most_room();
  if (room == 0) return;
  for (const auto& [id, leftover] : parkings_) {
    const Usage& usage = state_.fleet.at(id).usage;
    if (usage.objects == 0 || (usage.objects == leftover.objects && room < leftover.smallest))
      continue;
    const TimePoint since = put_off_at.value_or(state_.now);
    if (state_.now - since < kLongestPutOff && fleet_is_growing()) {
      put_off_at_ = since;
      return;
    }
    round_ = {id, state_.out.next_id(), state_.now + kPatience};
    round_->batch_bytes =
        std::min(kReturnBytes, usage.bytes / (kSendsPerWorker * state_.fleet.members().size()));
    return state_.out.push(TakeStock{round_->stock_request, id});
  }
}

void Unparker::list(const ObjectsListed& listed) {
  if (!round_ || round_->parking != listed.worker || round_->stock_request == 0) return;
  for (const ObjectInfo& object : listed.objects) round_->waiting[object.key] = object;
  round_->give_up_at = state_.now + kPatience;
}

void Unparker::stock_taken(CommandId id) {
  if (!round_ || round_->stock_request != id) return;
  round_->stock_request = 0;
  continue_round();
}

void Unparker::continue_round() {
  Round& round = *round_;
  if (round.stock_request != 0) return;
  std::erase_if(round.pending_sends,
                [](const auto& entry) { return entry.second.objects.empty(); });
  const Member* parking = state_.fleet.find(round.parking);
  if (parking == nullptr || !state_.drains.empty()) {
    round.waiting.clear();
    round.smallest_left = 0;
  }
  while (!round.waiting.empty() && round.pending_sends.size() < kSendsInFlight) send_batch();
  if (!round.pending_sends.empty()) return;

  if (parking != nullptr) {
    parkings_[round.parking] = {parking->usage.objects, round.smallest_left};
    if (round.returned_bytes > 0) {
      state_.out.note(LogLevel::info, {"unparked", parking->name},
                      fmt::format("{} has returned {} to memory", parking->name,
                                  format_size(round.returned_bytes)),
                      "workers have room again");
    }
  }
  round_.reset();
}

void Unparker::send_batch() {
  Round& round = *round_;
  const std::uint64_t room = most_room();
  Member* receiver = nullptr;
  PendingSend pending;
  Send send{.from = round.parking};
  std::uint64_t bytes = 0;
  for (; !round.waiting.empty(); round.waiting.erase(round.waiting.begin())) {
    const ObjectInfo& object = round.waiting.begin()->second;
    if (receiver == nullptr) {
      const auto place = object.size <= room ? state_.fleet.place(object.size, {}) : std::nullopt;
      if (!place) {
        round.smallest_left = std::min(round.smallest_left, object.size);
        continue;
      }
      receiver = &state_.fleet.at(*place);
    } else if (object.size > receiver->free_memory() || bytes + object.size > round.batch_bytes ||
               send.objects.size() == kReturnObjects) {
      break;
    }
    pending.objects[object.key] = object;
    bytes += object.size;
    receiver->incoming += object.size;
    send.objects.push_back({object.key, object.version});
  }
  if (receiver == nullptr) return;

  send.id = state_.out.next_id();
  send.to = pending.to = receiver->id;
  pending.give_up_at =
      state_.now + kPatience + from_seconds(static_cast<double>(bytes) / kSlowestRate);
  round.pending_sends[send.id] = std::move(pending);
  state_.out.push(std::move(send));
}

std::optional<std::uint64_t> Unparker::finish(PendingSend& pending, const ObjectRef& object) {
  const auto it = pending.objects.find(object.key);
  if (it == pending.objects.end() || it->second.version != object.version) return {};
  const std::uint64_t size = it->second.size;
  pending.objects.erase(it);
  if (Member* receiver = state_.fleet.find(pending.to)) receiver->incoming -= size;
  return size;
}

void Unparker::save(const ObjectsSaved& saved) {
  Member* receiver = state_.fleet.find(saved.to);
  if (!round_ || receiver == nullptr || !round_->pending_sends.contains(saved.send)) return;
  Unpark unpark{round_->parking};
  for (const ObjectRef& object : saved.objects) {
    const auto size = finish(round_->pending_sends.at(saved.send), object);
    if (!size) continue;
    receiver->usage.bytes += *size;
    ++receiver->usage.objects;
    // A receiver that has been noticed meanwhile is no safe home.
    if (receiver->leaving) continue;
    round_->returned_bytes += *size;
    unpark.objects.push_back(object);
  }
  if (!unpark.objects.empty()) state_.out.push(std::move(unpark));
  continue_round();
}

void Unparker::drop(const ObjectsDropped& dropped) {
  if (!round_) return;
  for (const ObjectRef& object : dropped.objects) {
    for (auto& [id, pending] : round_->pending_sends) finish(pending, object);
    if (const auto it = round_->waiting.find(object.key);
        it != round_->waiting.end() && it->second.version == object.version) {
      round_->waiting.erase(it);
    }
  }
  continue_round();
}

void Unparker::fail(CommandId send) {
  if (!round_ || !round_->pending_sends.contains(send)) return;
  abandon(send);
  continue_round();
}

// Ends the round early, so that a fault is not tried again before the next look.
void Unparker::abandon(CommandId send) {
  const PendingSend pending = std::move(round_->pending_sends.extract(send).mapped());
  if (Member* receiver = state_.fleet.find(pending.to)) {
    for (const auto& [key, object] : pending.objects) receiver->incoming -= object.size;
  }
  round_->waiting.clear();
  round_->smallest_left = 0;
}

}  // namespace sluice::core
