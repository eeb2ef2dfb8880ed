#include "coordinator/server/removals.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

#include "coordinator/server/keys.h"
#include "transfer/rpc/missing.h"

namespace sluice::server {

void Removals::remove(Caller caller, const control::Remove& request) {
  Waits waits;
  control::Message answer = control::Done{};
  if (!remove_key(request.key, waits)) {
    answer = control::Failure{Errc::not_found, control::missing_key(request.key, false).what()};
  }
  answer_after(waits, caller, {&request.key, 1}, std::move(answer));
}

void Removals::remove(Caller caller, const control::RemoveMany& request) {
  Waits waits;
  control::Outcomes existed;
  for (const std::string& key : request.keys) existed.items.push_back(remove_key(key, waits));
  answer_after(waits, caller, request.keys, std::move(existed));
}

void Removals::forget_losses(Caller caller) {
  for (const ObjectInfo& lost : context_.core().lost_objects(0, SIZE_MAX)) {
    tombstones_.add(lost.key, lost.version + 1);
  }
  context_.post(core::LossesForgotten{});
  context_.run_core();
  state_.when_durable([this, caller](const std::string& error) {
    if (error.empty()) return context_.answer(caller, control::Done{});
    context_.answer(
        caller, control::Failure{Errc::io, "the losses may come back after a restart: " + error});
  });
}

bool Removals::remove_key(const std::string& key, Waits& waits) {
  const auto record = directory_.find(key);
  const bool exists = record || directory_.is_lost(key);
  // A worker that has not returned since a restart may have a key that is unknown here.
  const std::uint64_t floor = exists ? writes_.next_version() : writes_.first_version();
  waits.bucket |= bucket_.retire(key, floor, true);
  add_waits(record ? record->holders : std::vector<WorkerId>{}, waits);
  if (directory_.remove(key, floor)) {
    writes_.overtake(key);
  } else {
    tombstones_.add(key, floor);
  }
  return exists;
}

// If a holder cannot be told now, only the journal can keep the key from coming back.
void Removals::add_waits(const std::vector<WorkerId>& holders, Waits& waits) const {
  std::vector<WorkerId> disks;
  bool are_live = true;
  for (const WorkerId id : holders) {
    const Session& holder = sessions_.at(id);
    are_live &= holder.live();
    if (holder.parking && !holder.bucket) disks.push_back(id);
  }
  if (holders.empty() || !are_live || disks.size() > 1) {
    waits.journal = true;
  } else {
    waits.disks.insert(disks.begin(), disks.end());
  }
}

void Removals::answer_after(const Waits& waits, Caller caller, std::span<const std::string> keys,
                            control::Message answer) {
  copies_.publish();
  // The first wait is this function's own, so that none that ends at once sends the answer early.
  const auto open = std::make_shared<std::pair<int, control::Message>>(1, std::move(answer));
  const auto end_wait = [this, caller, open, name = name_keys(keys.front(), keys.size())](
                            const char* risk, const std::string& error) {
    auto& [count, reply] = *open;
    if (!error.empty()) {
      reply = control::Failure{Errc::io, fmt::format("{} may come back {}: {}", name, risk, error)};
    }
    if (--count == 0) context_.answer(caller, reply);
  };
  const auto begin_wait = [&](const char* risk) {
    ++open->first;
    return std::bind_front(end_wait, risk);
  };

  constexpr const char* kWithoutJournal = "after a restart, as its removal is not in the journal";
  if (waits.journal) state_.when_durable(begin_wait(kWithoutJournal));
  for (const WorkerId disk : waits.disks) {
    sessions_.sync(*sessions_.find(disk),
                   [this, then = begin_wait(kWithoutJournal)](bool is_erased) {
                     is_erased ? then("") : state_.when_durable(then);
                   });
  }
  if (waits.bucket) {
    bucket_.when_retired(begin_wait("in a new fleet, as its removal is not in the bucket yet"));
  }
  end_wait("", "");
}

}  // namespace sluice::server
