#include "coordinator/server/directory/copies.h"

#include <algorithm>
#include <utility>

#include "base/decision.h"
#include "base/format.h"
#include "coordinator/server/keys.h"

namespace sluice::server {

void Copies::on_stored(WorkerId worker, const control::Stored& stored) {
  if (stored.origin.kind == transfer::Origin::Kind::write) {
    Committed committed;
    std::vector<ObjectInfo> repeated;
    std::vector<ObjectInfo> given_up;
    for (const ObjectInfo& object : stored.objects) {
      if (commit_write(worker, object, committed)) continue;
      (directory_.is_current(object) ? repeated : given_up).push_back(object);
    }
    announce(committed);
    if (!repeated.empty()) on_held(worker, repeated);
    if (!given_up.empty()) on_given_up(sessions_.at(worker), given_up);
    return;
  }
  if (const auto sender = control::solo_sender(stored.origin)) {
    context_.post(core::SentAlone{sessions_.solo_sender(*sender)});
    roster_.count_sent(*sender, stored.objects);
  }
  if (on_held(worker, stored.objects, stored.origin.id)) return;
  context_.post(
      core::SendFailed{stored.origin.id, "the receiver was still erasing an earlier copy"});
}

bool Copies::on_held(WorkerId worker, const std::vector<ObjectInfo>& objects, CommandId send) {
  const Session& session = sessions_.at(worker);
  const auto& erasing = erasing_[worker];
  std::vector<ObjectRef> crossed;
  core::ObjectsFound found{worker};
  std::uint64_t were_lost = 0;
  Committed committed;
  core::Amount unknown;
  // One copy of two must not take the older version's place.
  const auto is_failed = [&](const ObjectInfo& object) {
    Write* const write = object.copies > 1 ? writes_.find(object) : nullptr;
    return write != nullptr && write->state == Write::State::failed &&
           !write->is_stored(write->item(object.version));
  };
  for (const ObjectInfo& object : objects) {
    writes_.witness(object.version);
    const bool was_lost = !directory_.is_current(object) && directory_.is_lost(object.key);
    const std::uint64_t known_objects = directory_.totals().objects;
    if (!erasing.empty() && erasing.contains(ref_of(object))) {
      crossed.push_back(ref_of(object));
    } else if (!session.has_own_store && is_failed(object)) {
      erase_live_versions(worker, {ref_of(object)});
    } else if (!commit_write(worker, object, committed) && directory_.add(object, worker)) {
      // The receipt of a write may have been lost with a connection, so this may be its only word.
      found.objects.push_back(object);
      if (was_lost) ++were_lost;
      const bool is_new = !was_lost && directory_.totals().objects > known_objects;
      if (is_new && object.version < writes_.first_version()) unknown += {object.size, 1};
    }
    if (session.bucket) directory_.note_in_bucket(object, send != 0);
  }
  if (send == 0 && session.parking && session.live()) {
    roster_.count_parked(session, unknown);
  } else if (send != 0 || !session.has_own_store) {
    roster_.count_found(unknown);
  }
  announce(committed);
  if (were_lost > 0) {
    const std::string& name = session.name;
    context_.emit(make_decision(LogLevel::info, {"objects_found", name},
                                fmt::format("{} lost objects are back, on {}", were_lost, name)));
  }
  if (!found.objects.empty()) context_.post(std::move(found));
  if (crossed.empty()) return true;
  // A copy and its Erase have crossed on the wire, in either order. Erasing it again settles which.
  erase_live_versions(worker, std::move(crossed));
  return false;
}

bool Copies::commit_write(WorkerId worker, const ObjectInfo& object, Committed& committed) {
  Write* const write = writes_.find(object);
  if (write == nullptr || write->state != Write::State::under_way || !write->goes_to(worker)) {
    return false;
  }
  Write::Item& item = write->item(object.version);
  if (write->is_stored(item)) return false;
  item.stored_on.set(worker == write->workers.front() ? 0 : 1);
  if (!write->is_stored(item)) return true;

  bool& awaits_bucket = committed[write->version()];
  if (item.overtaken) {
    for (const WorkerId holder : write->workers) erase_live_versions(holder, {ref_of(object)});
  } else {
    writes_.overtake(object.key, write->version());
    awaits_bucket |= bucket_.retire(object.key, object.version, false);
    for (const WorkerId holder : write->workers) directory_.add(item.object, holder);
  }
  write->missing_bytes -= item.object.size;
  if (--write->missing_items == 0) write->state = Write::State::stored;
  return true;
}

void Copies::announce(const Committed& committed) {
  // The core must know the objects before it hears that their write has ended.
  publish();
  for (const auto& [version, awaits_bucket] : committed) {
    Write& write = *writes_.find(version);
    for (const WorkerId holder : write.workers) report_usage(holder);
    if (awaits_bucket) {
      ++write.bucket_waits;
      bucket_.when_retired(std::bind_front(&Copies::end_after_bucket, this, version));
    } else {
      answer_if_ended(write);
    }
  }
}

// The put has succeeded whatever the bucket says, and the bucket goes on trying by itself.
void Copies::end_after_bucket(std::uint64_t version, const std::string& error) {
  Write* const write = writes_.find(version);
  if (write == nullptr) return;
  if (!error.empty()) {
    context_.emit(output::Log{
        LogLevel::warning,
        fmt::format("the bucket still has an older version of {}: {}",
                    name_keys(write->items.front().object.key, write->items.size()), error)});
  }
  --write->bucket_waits;
  answer_if_ended(*write);
}

void Copies::on_damaged(const Session& session, const ObjectRef& object) {
  const bool lost = drop(object, session.id, "the only copy was damaged");
  context_.emit(
      make_decision(LogLevel::error, {"damaged", session.name},
                    fmt::format("the copy of \"{}\" on {} is damaged{}", printable(object.key),
                                session.name, lost ? ", and was the last" : "")));
  publish();
}

void Copies::end_recount(WorkerId worker) {
  if (auto lost = directory_.end_recount(worker); !lost.empty()) {
    // What an own store lacks, its application has erased.
    if (!sessions_.at(worker).has_own_store) {
      context_.post(core::ObjectsLost{worker, std::move(lost), {}, "it returned without them"});
    }
  }
  publish();
  report_usage(worker);
}

bool Copies::drop(const ObjectRef& object, WorkerId worker, const char* cause_if_lost) {
  const auto lost = directory_.drop(object, worker);
  if (lost) context_.post(core::ObjectsLost{worker, {*lost}, {}, cause_if_lost});
  return lost.has_value();
}

void Copies::execute(const core::ListObjects& command) {
  if (const auto drain = context_.core().open_drain(command.worker)) state_.erase_objects(*drain);
  directory_.set_listed(command.worker, true);
  publish();
}

void Copies::execute(const core::DropCopies& command) {
  for (const ObjectRef& object : command.objects) {
    drop(object, command.worker, "it dropped a second copy just as the first was lost");
  }
  erase_live_versions(command.worker, command.objects);
  publish();
}

void Copies::forget(WorkerId worker, const std::string& name, ObjectStore::Totals unreported) {
  std::vector<ObjectInfo> lost = directory_.remove_worker(worker);
  roster_.leave(worker);
  if (const std::uint64_t count = lost.size() + unreported.objects; count > 0) {
    context_.emit(make_decision(LogLevel::error, {"objects_lost", name},
                                fmt::format("{} {} lost with worker {}", count_of(count, "object"),
                                            count == 1 ? "is" : "are", name)));
  }
  erasing_.erase(worker);
  // A writer that has not heard yet still has the bytes, and can store them elsewhere.
  std::unordered_set<std::uint64_t> lost_writes;
  for (const ObjectInfo& object : lost) {
    if (const Write* write = writes_.find(object)) lost_writes.insert(write->version());
  }
  context_.post(core::ObjectsLost{worker, std::move(lost), {unreported.bytes, unreported.objects}});
  for (Write* write : writes_.to_worker(worker)) {
    if (write->state == Write::State::under_way || lost_writes.contains(write->version())) {
      write->state = Write::State::failed;
    }
    answer_if_ended(*write);
  }
}

void Copies::publish() {
  Directory::Changes changes = directory_.take_changes();
  for (core::CopiesReported& report : changes.reports) context_.post(std::move(report));
  for (const auto& [worker, objects] : changes.gained) {
    if (const auto drain = context_.core().open_drain(worker)) state_.add_objects(*drain, objects);
  }
  for (const auto& [worker, objects] : changes.obsolete) erase(*sessions_.find(worker), objects);
  if (!changes.no_longer_lost.empty()) {
    context_.post(core::NoLongerLost{std::move(changes.no_longer_lost)});
  }
  for (const WorkerId worker : changes.resized) report_usage(worker);
}

void Copies::report_usage(WorkerId worker) {
  const Session* session = sessions_.find(worker);
  if (session == nullptr) return;
  roster_.change(worker);
  const auto held = directory_.totals(worker);
  const auto promised = writes_.promised(worker);
  context_.post(core::Usage{.worker = worker,
                            .bytes = held.bytes + promised.bytes + session->unreported.bytes,
                            .objects = held.objects + session->unreported.objects,
                            .tasks = session->load.tasks,
                            .task_output_bytes = session->load.task_output_bytes,
                            .readers = session->load.readers,
                            .kept_up_by = promised.count > 0 ? "a put" : "",
                            .is_being_written = promised.count > 0,
                            .checkpoint_bytes = session->load.checkpoint_bytes,
                            .invalid_bytes = session->invalid.bytes,
                            .invalid_objects = session->invalid.objects});
}

void Copies::answer_if_ended(const Write& write) {
  if (!write.waiting || write.state == Write::State::under_way || write.bucket_waits > 0) return;
  const Caller caller{write.writer, *write.waiting};
  if (write.state == Write::State::stored) {
    context_.answer(caller, control::Done{});
  } else {
    context_.answer(caller, control::Failure{Errc::unreachable, "its worker left the fleet"});
  }
  end_write(write);
}

void Copies::end_write(const Write& write) {
  const Write ended = writes_.end(write.version());
  if (ended.state == Write::State::stored) return;
  for (std::size_t i = 0; i < ended.workers.size(); ++i) {
    const Session* const session = sessions_.find(ended.workers[i]);
    if (session == nullptr) continue;
    std::vector<ObjectInfo> partial;
    for (const Write::Item& item : ended.items) {
      const bool is_partial = item.stored_on[i] && !ended.is_stored(item);
      if (is_partial && !directory_.is_current(item.object)) partial.push_back(item.object);
    }
    if (!partial.empty()) on_given_up(*session, partial);
    report_usage(session->id);
  }
}

// In an own store a write has replaced the older version, so it counts even if it has failed.
void Copies::on_given_up(const Session& session, const std::vector<ObjectInfo>& objects) {
  if (session.has_own_store) {
    on_held(session.id, objects);
    return;
  }
  std::vector<ObjectRef> refs(objects.size());
  std::ranges::transform(objects, refs.begin(), [](const ObjectInfo& one) { return ref_of(one); });
  erase_live_versions(session.id, std::move(refs));
}

void Copies::abandon_writes(ConnectionId writer) {
  for (const Write* write : writes_.by_writer(writer)) end_write(*write);
}

// A worker that misses this reports the copies again when it resumes.
void Copies::erase(Session& session, const std::vector<ObjectRef>& objects) {
  for (auto first = objects.begin(); first != objects.end();) {
    const auto last = std::ranges::next(first, control::kPageObjects, objects.end());
    sessions_.tell(session, control::Erase{{std::exchange(first, last), last}});
  }
}

// No tombstone covers these versions, so reports of them must not count until the worker confirms.
void Copies::erase_live_versions(WorkerId worker, std::vector<ObjectRef> objects) {
  Session& session = *sessions_.find(worker);
  for (const ObjectRef& object : objects) erasing_[worker].insert(object);
  erase(session, objects);
  sessions_.sync(session, [this, worker, erased = std::move(objects)](bool /*confirmed*/) {
    for (const ObjectRef& object : erased) erasing_.at(worker).extract(object);
  });
}

}  // namespace sluice::server
