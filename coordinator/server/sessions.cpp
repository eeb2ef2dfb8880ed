#include "coordinator/server/sessions.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/format.h"
#include "base/overloaded.h"

namespace sluice::server {
namespace {

template <typename T, typename Consume>
void for_each_page(std::vector<T> items, std::size_t page_size, Consume consume) {
  for (auto first = items.begin(); first != items.end();) {
    const auto last = std::ranges::next(first, static_cast<std::ptrdiff_t>(page_size), items.end());
    consume(std::vector<T>(std::make_move_iterator(first), std::make_move_iterator(last)));
    first = last;
  }
}

}  // namespace

Members::Members(const CoordinatorOptions& options, Connections& connections, CoreHost& host,
                 Directory& directory, Writes& writes, Chronicle& chronicle)
    : record_(options),
      connections_(connections),
      host_(host),
      directory_(directory),
      writes_(writes),
      chronicle_(chronicle) {}

void Members::join(Caller caller, const control::Join& join) {
  if (members_.contains(join.worker) || by_connection_.contains(caller.connection)) {
    throw Error(Errc::refused, "this worker has joined already");
  }
  const WorkerId process = join.process == 0 ? join.worker : join.process;
  for (const auto& [id, earlier] : members_) {
    if (earlier.process != process) continue;
    lose(earlier, "it has connected again");
    host_.run();
    chronicle_.take_over();
    break;
  }
  writes_.witness(join.last_epoch);
  connections_.mark_as_worker(caller.connection);
  connections_.send(caller.connection, control::Alive{writes_.first_version()});
  ++roster_;
  members_[join.worker] = {join.worker,       join.name,    join.address,
                           caller.connection, join.parking, process};
  by_connection_[caller.connection] = &members_[join.worker];
  directory_.add_worker(join.worker, join.parking);

  host_.post(core::WorkerJoined{.worker = join.worker,
                                .name = join.name,
                                .machine = join.machine,
                                .memory = join.memory,
                                .parking = join.parking,
                                .returning = process != join.worker,
                                .grace = join.grace,
                                .disk_rate = join.disk_rate});
  host_.run();
  // If the core has refused the worker, its connection is closed by now.
  connections_.answer(caller, control::Done{});
}

void Members::restore(ConnectionId connection, const control::Held& held) {
  const Member* const member = on(connection);
  if (member == nullptr) throw Error(Errc::protocol, "only a worker that has joined holds objects");
  if (!member->leaving) chronicle_.stays(member->process);
  Directory::Changes changes;
  for (const ObjectInfo& object : held.objects) {
    writes_.witness(object.version);
    if (directory_.restore(object, member->id, changes) != Directory::Copy::saved) continue;
    chronicle_.found(object, member->process, member->name);
    const ObjectRef ref{object.key, object.version};
    directory_.unpark(ref, changes);
    if (!member->leaving) changes.dropped.push_back(ref);
  }
  publish(std::move(changes));
}

void Members::receive(Member& member, control::Message message) {
  const WorkerId id = member.id;
  host_.post(core::Heard{id});
  std::visit(
      Overloaded{
          [&](const control::Load& load) {
            if (std::exchange(member.load, load) != load) report_usage(id);
          },
          [&](control::Stored& stored) {
            if (stored.origin.kind == transfer::Origin::Kind::drain) {
              if (const auto sender = control::solo_sender(stored.origin)) note_departure(*sender);
              return commit_copies(id, stored.origin.id, std::move(stored.objects));
            }
            for (const ObjectInfo& object : stored.objects) {
              commit_write(id, {object.key, object.version});
            }
          },
          [&](const control::Damaged& in) { lose_copy(member, in.object); },
          [&](const Notice& notice) { host_.post(core::Noticed{id, notice}); },
          [&](const control::Withdraw& in) { host_.post(core::NoticeWithdrawn{id, in.source}); },
          [&](const control::RiskHint& in) { host_.post(core::RiskHinted{id, in.at_risk}); },
          [&](const control::Blind& in) { host_.post(core::SourceHealth{id, in.why}); },
          [&](const control::SendFailed& in) {
            host_.post(core::SendFailed{in.send, printable(in.cause)});
          },
          [&](const control::Probed& in) { host_.post(core::Probed{in.id, in.result}); },
          [&](const control::Synced&) {
            if (member.after_sync.empty()) throw Error(Errc::protocol, "a Synced without a Sync");
            const auto then = std::move(member.after_sync.front());
            member.after_sync.pop_front();
            then();
          },
          [](const control::Unknown&) {},
          [](const auto&) { throw Error(Errc::protocol, "a message that no worker sends"); },
      },
      message);
}

void Members::execute(core::Command command) {
  std::visit(Overloaded{
                 [&](const core::Refuse& in) {
                   dismiss(in.worker, control::Failure{Errc::refused, in.reason});
                 },
                 [&](const core::SetState& in) { set_state(in); },
                 [&](const core::Admit& in) { tell(in.worker, in.admission); },
                 [&](const core::TakeStock& in) { take_stock(in); },
                 [&](const core::Reserve& in) { tell(in.worker, control::Reserve{in.bytes}); },
                 [&](const core::Probe& in) {
                   if (!members_.contains(in.to)) return;
                   tell(in.from, control::Probe{in.id, at(in.to).address, in.duration});
                 },
                 [&](core::Send& in) {
                   if (!members_.contains(in.to)) return;
                   tell(in.from, control::Send{in.id, at(in.to).address, std::move(in.objects)});
                 },
                 [&](const core::Abort& in) { tell(in.from, control::Abort{in.send}); },
                 [&](const core::Unpark& in) { unpark(in); },
                 [&](const core::Release& in) { dismiss(in.worker, control::Release{}); },
                 [&](const core::Publish& in) { chronicle_.published(in.drain); },
                 [&](core::Fallback& in) {
                   tell(in.worker, control::Fallback{std::move(in.notices), locate(in.shares)});
                 },
                 [](const core::LedgerCommand auto&) {},
                 [&](const core::Note& in) { record_(in); },
             },
             command);
}

void Members::lose(const Member& member, const std::string& cause) {
  record_(make_decision(LogLevel::warning, {"worker_lost", member.name},
                        "lost worker " + member.name, cause));
  host_.post(core::WorkerLost{member.id});
  dismiss(member.id, control::Failure{Errc::refused, "the coordinator gave it up: " + cause});
}

void Members::publish(Directory::Changes changes) {
  for_each_page(std::move(changes.dropped), core::kPageObjects,
                [&](auto page) { host_.post(core::ObjectsDropped{std::move(page)}); });
  for (auto& [worker, objects] : changes.unique) list(worker, std::move(objects));
  for (auto& [worker, objects] : changes.obsolete) erase(worker, std::move(objects));
  for (auto& [worker, objects] : changes.spare) {
    erase(worker, objects);
    sync(worker,
         [this, id = worker, erased = std::move(objects)] { directory_.spare_erased(id, erased); });
  }
  for (const WorkerId worker : changes.resized) report_usage(worker);
}

void Members::confirm_removal(Caller caller, const std::vector<WorkerId>& holders) {
  const auto parking = std::ranges::find_if(holders, [&](WorkerId id) { return at(id).parking; });
  if (parking == holders.end()) return connections_.answer(caller, control::Done{});
  Member& member = members_.at(*parking);
  member.removals.push_back(caller);
  sync(member.id, [this, &member] {
    connections_.answer(member.removals.front(), control::Done{});
    member.removals.pop_front();
  });
}

void Members::report_usage(WorkerId worker) {
  const auto found = members_.find(worker);
  if (found == members_.end()) return;
  const control::Load& load = found->second.load;
  const auto held = directory_.totals(worker);
  const auto promised = writes_.promised(worker);
  host_.post(core::Usage{.worker = worker,
                         .bytes = held.bytes + promised.bytes,
                         .objects = held.objects,
                         .tasks = load.tasks + promised.count,
                         .task_output_bytes = load.task_output_bytes,
                         .readers = load.readers});
}

void Members::settle(const Write& write) {
  if (!write.waiting || write.state == Write::State::under_way) return;
  const Caller caller{write.writer, *write.waiting};
  if (write.state == Write::State::stored) {
    connections_.answer(caller, control::Done{});
  } else {
    connections_.answer(caller, control::Failure{Errc::unreachable, "its worker left the fleet"});
  }
  writes_.end(write.object.version);
}

Member* Members::on(ConnectionId connection) {
  const auto found = by_connection_.find(connection);
  return found == by_connection_.end() ? nullptr : found->second;
}

std::vector<control::FallbackPeer> Members::locate(const std::vector<core::Share>& shares) const {
  std::vector<control::FallbackPeer> peers;
  for (const core::Share& share : shares) {
    const auto found = members_.find(share.to);
    if (found == members_.end()) continue;
    peers.push_back({found->second.address, share.bytes, found->second.parking});
  }
  return peers;
}

const Member& Members::named(const std::string& name) const {
  for (const auto& [id, member] : members_) {
    if (member.name == name) return member;
  }
  throw Error(Errc::not_found, fmt::format("no worker is named \"{}\"", name));
}

void Members::commit_write(WorkerId worker, const ObjectRef& object) {
  Directory::Changes changes;
  Write* const write = writes_.find(object.version);
  if (write == nullptr || write->state != Write::State::under_way || write->worker != worker ||
      write->object.key != object.key) {
    // Its writer gave up, or it has arrived twice. The directory knows which.
    directory_.add_copy(object, worker, changes);
    return publish(std::move(changes));
  }

  if (write->overtaken) {
    changes.obsolete[worker].push_back(object);
  } else {
    writes_.overtake(object.key, object.version);
    directory_.write(write->object, worker, changes);
  }
  write->state = Write::State::stored;
  settle(*write);
  changes.resized.insert(worker);
  publish(std::move(changes));
}

void Members::commit_copies(WorkerId worker, CommandId send, std::vector<ObjectInfo> objects) {
  Directory::Changes changes;
  core::ObjectsSaved saved{send, worker};
  saved.objects.reserve(objects.size());
  const Member& receiver = at(worker);
  bool erased = false;
  for (ObjectInfo& info : objects) {
    // Its sender may have been given up meanwhile, and the object with it.
    const Directory::Copy copy = directory_.restore(info, worker, changes);
    writes_.witness(info.version);
    if (copy == Directory::Copy::saved) chronicle_.found(info, receiver.process, receiver.name);
    ObjectRef object{std::move(info.key), info.version};
    switch (copy) {
      case Directory::Copy::saved:
        saved.objects.push_back(std::move(object));
        break;
      case Directory::Copy::needless:
        changes.dropped.push_back(std::move(object));
        break;
      case Directory::Copy::erased:
        erased = true;
        break;
    }
  }
  if (!saved.objects.empty()) host_.post(std::move(saved));
  if (erased) host_.post(core::SendFailed{send, "the receiver was still erasing an earlier copy"});
  // The core has added to the totals by itself, even for a copy that was there already.
  changes.resized.insert(worker);
  publish(std::move(changes));
}

// A worker that sends by itself has a notice that may not have got through. If it still counted as
// staying, its receivers would be told to erase their copies.
void Members::note_departure(WorkerId sender) {
  if (!members_.contains(sender) || at(sender).leaving) return;
  host_.post(core::Noticed{sender, {.source = "its peers"}});
  host_.run();
  // It may never answer a TakeStock.
  list(sender, directory_.unique_on(sender));
}

void Members::lose_copy(const Member& member, const ObjectRef& object) {
  Directory::Changes changes;
  const bool lost = directory_.lose_copy(object, member.id, changes);
  record_(make_decision(LogLevel::error, {"damaged", member.name},
                        fmt::format("the copy of \"{}\" on {} is damaged{}", printable(object.key),
                                    member.name, lost ? ", and was the last" : "")));
  publish(std::move(changes));
}

void Members::unpark(const core::Unpark& command) {
  Directory::Changes changes;
  for (const ObjectRef& object : command.objects) directory_.unpark(object, changes);
  publish(std::move(changes));
}

void Members::set_state(const core::SetState& command) {
  const auto found = members_.find(command.worker);
  if (found == members_.end()) return;
  Member& member = found->second;
  tell(member.id, control::SetState{command.state});
  member.leaving = command.state != WorkerState::running;
  ++roster_;
  member.drain = host_.core().open_drain(member.id).value_or(member.drain);

  const auto update_directory = [this, &member] {
    Directory::Changes changes;
    directory_.set_leaving(member.id, member.leaving, changes);
    publish(std::move(changes));
  };
  // Receivers keep their copies until the worker has heard that it stays. It may have gone alone.
  if (!member.leaving) return sync(member.id, update_directory);
  update_directory();
  chronicle_.opened(member.drain, member.process, [&] { return directory_.unique_on(member.id); });
}

void Members::take_stock(const core::TakeStock& command) {
  sync(command.worker, [this, command] {
    list(command.worker, directory_.unique_on(command.worker));
    report_usage(command.worker);
    host_.post(core::StockTaken{command.id});
  });
}

void Members::list(WorkerId worker, std::vector<ObjectInfo> objects) {
  const auto drain = host_.core().open_drain(worker);
  if (drain && objects.empty()) chronicle_.listed(*drain, {});
  for_each_page(std::move(objects), core::kPageObjects, [&](auto page) {
    if (drain) chronicle_.listed(*drain, page);
    host_.post(core::ObjectsListed{worker, std::move(page)});
  });
}

void Members::erase(WorkerId worker, std::vector<ObjectRef> objects) {
  for_each_page(std::move(objects), control::kPageObjects,
                [&](auto page) { tell(worker, control::Erase{std::move(page)}); });
}

void Members::dismiss(WorkerId worker, const control::Message& last_message) {
  const auto found = members_.find(worker);
  if (found == members_.end()) return;
  if (found->second.leaving && !std::holds_alternative<control::Release>(last_message)) {
    chronicle_.cut_off(found->second.drain, directory_.unique_on(worker));
  }
  const ConnectionId connection = found->second.connection;
  connections_.close(connection, last_message);
  for (const Write* write : writes_.by_writer(connection)) writes_.end(write->object.version);
  forget(worker);
}

void Members::forget(WorkerId worker) {
  const auto gone = members_.extract(worker);
  ++roster_;
  by_connection_.erase(gone.mapped().connection);
  for (const Caller& caller : gone.mapped().removals) connections_.answer(caller, control::Done{});

  Directory::Changes changes;
  if (const std::uint64_t lost = directory_.remove_worker(worker, changes); lost > 0) {
    const std::string& name = gone.mapped().name;
    record_(make_decision(LogLevel::error, {"objects_lost", name},
                          fmt::format("{} objects are lost with worker {}", lost, name)));
  }
  publish(std::move(changes));

  // A writer that has not heard yet still has the bytes, and can store them elsewhere.
  for (Write* write : writes_.to_worker(worker)) {
    if (write->state == Write::State::under_way || directory_.was_lost(write->object.key)) {
      write->state = Write::State::failed;
    }
    settle(*write);
  }
}

void Members::sync(WorkerId worker, std::function<void()> then) {
  const auto found = members_.find(worker);
  if (found == members_.end()) return;
  found->second.after_sync.push_back(std::move(then));
  tell(worker, control::Sync{});
}

// The core may still command a worker whose loss is waiting in its queue of events.
void Members::tell(WorkerId worker, const control::Message& message) {
  const auto found = members_.find(worker);
  if (found != members_.end()) connections_.send(found->second.connection, message);
}

}  // namespace sluice::server
