#include "coordinator/server/puts.h"

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace sluice::server {
namespace {

// After this the put goes ahead, and its worker's store refuses it if the room is still taken.
constexpr std::chrono::seconds kLongestWaitForRoom{15};
// This bounds the bytes that can lie ahead of a command or a heartbeat on a worker's connection.
constexpr std::size_t kMostRelayed = 64;
// After this the writer is told to send the value itself, and so learns what is wrong.
constexpr std::chrono::milliseconds kLongestRelay{500};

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
  begin(caller, put, {{{put.key, 0, put.size}}});
}

void Puts::begin(Caller caller, const control::BeginPutMany& page) {
  control::BeginPut whole{page.items.front().key, 0, page.recompute, page.worker, page.copies};
  std::vector<Write::Item> items;
  items.reserve(page.items.size());
  for (const auto& [key, size] : page.items) {
    items.push_back({{key, 0, size}});
    whole.size += size;
  }
  begin(caller, whole, std::move(items));
}

void Puts::begin(Caller caller, const control::BeginPut& whole, std::vector<Write::Item> items) {
  // A task's result stays where it was made, even on a leaver. The store there guards the room.
  const Session* const own = sessions_.on(caller.connection);
  Waiting begun{.caller = caller,
                .workers = own != nullptr ? std::vector{own->id} : place(whole),
                .give_up_at = context_.now() + kLongestWaitForRoom};
  const auto copies = static_cast<std::uint32_t>(begun.workers.size());
  for (Write::Item& item : items) {
    item.object.recompute = whole.recompute;
    item.object.copies = copies;
  }
  const Write& write = writes_.begin(std::move(items), begun.workers, caller.connection);
  begun.placement = {write.version(), sessions_.at(begun.workers.front()).address};
  if (copies > 1) begun.placement.second = sessions_.at(begun.workers.back()).address;
  for (const WorkerId worker : begun.workers) copies_.report_usage(worker);
  context_.run_core();
  if (lacks_room(begun)) return waiting_.push_back(std::move(begun));
  if (!whole.value || !may_relay(begun)) return context_.answer(caller, begun.placement);

  for (const WorkerId worker : begun.workers) {
    sessions_.command(worker, control::Store{write.items.front().object, *whole.value});
  }
  begun.give_up_at = context_.now() + kLongestRelay;
  relayed_.push_back(std::move(begun));
}

bool Puts::may_relay(const Waiting& put) const {
  return relayed_.size() < kMostRelayed && std::ranges::all_of(
                                               put.workers,
                                               [&](WorkerId id) {
                                                 const Session* const session = sessions_.find(id);
                                                 return session != nullptr && session->live() &&
                                                        session->takes_values;
                                               });
}

// A version may arrive twice, so the writer can take over at any point.
bool Puts::answer_relayed(const Waiting& put) {
  const Write* const write = writes_.find(put.placement.version);
  if (write == nullptr) return true;
  if (write->state == Write::State::stored) {
    if (write->bucket_waits > 0) return false;
    context_.answer(put.caller, control::Done{});
    copies_.end_write(*write);
    return true;
  }
  if (write->state == Write::State::under_way && context_.now() < put.give_up_at) return false;
  context_.answer(put.caller, put.placement);
  return true;
}

bool Puts::lacks_room(const Waiting& put) const {
  return std::ranges::any_of(put.workers,
                             [&](WorkerId id) { return context_.core().is_making_room(id); });
}

void Puts::run() {
  for (Waiting& put : std::exchange(relayed_, {})) {
    if (!answer_relayed(put)) relayed_.push_back(std::move(put));
  }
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
  // What may be lost, or is not confirmed by the bucket, is left for the writer to store again.
  const bool is_sure = write->state != Write::State::failed && write->bucket_waits == 0;
  control::Outcomes stored;
  for (const Write::Item& item : write->items) {
    stored.items.push_back(is_sure && write->is_stored(item));
  }
  copies_.end_write(*write);
  if (stored.items.size() == 1) return context_.answer(caller, control::Done{});
  context_.answer(caller, std::move(stored));
}

}  // namespace sluice::server
