#include "coordinator/server/puts.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::server {
namespace {

// After this the put goes ahead, and its worker's store refuses it if the room is still taken.
constexpr std::chrono::seconds kLongestWaitForRoom{15};

Error cannot_store(const control::BeginPut& put, Errc code, const std::string& cause) {
  return {code, fmt::format("cannot store \"{}\" ({}): {}", printable(put.key),
                            format_size(put.size), cause)};
}

}  // namespace

bool Puts::has_place(const control::BeginPut& put) const {
  std::optional<WorkerId> only;
  for (const auto& [id, session] : sessions_.all()) {
    if (session.name == put.worker) only = id;
  }
  const auto first = context_.core().place(put.size, only);
  return first && (put.copies == 1 || context_.core().place_second(put.size, *first));
}

std::vector<WorkerId> Puts::place(const control::BeginPut& put) const {
  const WorkerId first = place_first(put);
  if (put.copies == 1) return {first};
  if (const auto second = context_.core().place_second(put.size, first)) return {first, *second};
  throw cannot_store(put, Errc::no_room,
                     fmt::format("it needs two machines, and none but that of {} has room for it",
                                 sessions_.at(first).name));
}

WorkerId Puts::place_first(const control::BeginPut& put) const {
  std::optional<WorkerId> only;
  if (!put.worker.empty()) only = sessions_.named(put.worker).id;
  if (const auto worker = context_.core().place(put.size, only)) return *worker;

  if (sessions_.all().empty())
    throw cannot_store(put, Errc::no_room, "no worker has joined the fleet");
  if (!only) throw cannot_store(put, Errc::no_room, "no worker that stays has room for it");
  const auto failure = [&](Errc code, const char* cause) {
    return cannot_store(put, code, fmt::format("worker {} {}", put.worker, cause));
  };
  if (sessions_.at(*only).parking) throw failure(Errc::refused, "only parks");
  if (!sessions_.at(*only).live()) throw failure(Errc::unreachable, "is suspect");
  if (context_.core().open_drain(*only)) throw failure(Errc::refused, "is leaving");
  throw failure(Errc::no_room, "has no room for it");
}

void Puts::begin(Caller caller, const control::BeginPut& put) {
  // A task's result stays where it was made, even on a leaver. The store there guards the room.
  const Session* const own = sessions_.on(caller.connection);
  Waiting begun{.caller = caller,
                .workers = own != nullptr ? std::vector{own->id} : place(put),
                .give_up_at = context_.now() + kLongestWaitForRoom};
  const auto copies = static_cast<std::uint32_t>(begun.workers.size());
  const Write& write = writes_.begin({put.key, 0, put.size, put.recompute, copies}, begun.workers,
                                     caller.connection);
  begun.placement = {write.object.version, sessions_.at(begun.workers.front()).address};
  if (copies > 1) begun.placement.second = sessions_.at(begun.workers.back()).address;
  for (const WorkerId worker : begun.workers) copies_.report_usage(worker);
  context_.run_core();
  if (lacks_room(begun)) return waiting_.push_back(std::move(begun));
  context_.answer(caller, begun.placement);
}

bool Puts::lacks_room(const Waiting& put) const {
  return std::ranges::any_of(put.workers,
                             [&](WorkerId id) { return context_.core().is_making_room(id); });
}

void Puts::run() {
  for (Waiting& put : std::exchange(waiting_, {})) {
    if (writes_.find(put.placement.version) == nullptr) continue;
    if (context_.now() < put.give_up_at && lacks_room(put)) {
      waiting_.push_back(std::move(put));
    } else {
      answer_after_erasures(std::move(put));
    }
  }
}

// The writer's bytes would otherwise race with the orders to erase the spare copies.
void Puts::answer_after_erasures(Waiting put) {
  if (put.workers.empty()) return context_.answer(put.caller, put.placement);
  Session* const session = sessions_.find(put.workers.back());
  put.workers.pop_back();
  const auto go_on = [this, put](bool /*confirmed*/) { answer_after_erasures(put); };
  session != nullptr ? sessions_.sync(*session, go_on) : go_on(false);
}

void Puts::end(Caller caller, const control::EndPut& end) {
  Write* const write = writes_.find(end.version);
  if (write == nullptr || write->writer != caller.connection) {
    throw Error(Errc::protocol, "this connection has begun no such put");
  }
  if (end.sent) {
    write->waiting = caller.request;
    return copies_.answer_if_ended(*write);
  }
  copies_.end_write(*write);
  context_.answer(caller, control::Done{});
}

}  // namespace sluice::server
