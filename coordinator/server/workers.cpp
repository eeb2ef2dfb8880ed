#include "coordinator/server/workers.h"

#include <utility>

#include "base/decision.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/overloaded.h"
#include "transfer/rpc/address.h"

namespace sluice::server {
namespace {

constexpr std::size_t kMostNoticesRepeated = 1024;

}  // namespace

void Workers::restore(std::map<DrainId, journal::StoredDrain> drains) {
  core::DrainsRestored restored;
  for (auto& [id, drain] : drains) {
    const WorkerId worker = drain.record.worker;
    if (drain.record.report.outcome == DrainOutcome::running) {
      sessions_.restore(worker, drain.record.report.worker, drain.address);
      directory_.add_worker(worker);
      for (const ObjectInfo& object : drain.objects) {
        writes_.witness(object.version);
        directory_.add(object, worker);
      }
    }
    restored.drains.push_back(std::move(drain.record));
  }
  roster_.count_found(directory_.totals());
  context_.post(std::move(restored));
  copies_.publish();
}

void Workers::join(Caller caller, const control::Join& join) {
  if (sessions_.on(caller.connection) != nullptr) {
    throw Error(Errc::refused, "this worker has joined already");
  }
  const WorkerId id = join.process == 0 ? join.worker : join.process;
  Session* const earlier = sessions_.find(id);
  core::WorkerJoined joined{
      .worker = id,
      .name = join.name,
      .machine = join.machine,
      .memory = join.memory,
      .honours_reservations = !join.has_own_store,
      .parking = join.parking,
      .returning = earlier != nullptr || id != join.worker || join.last_epoch != 0,
      .grace = join.grace,
      .disk_rate = join.disk_rate,
      .has_own_store = join.has_own_store};
  if (join.bucket) joined.bucket = printable(join.bucket->url);
  if (!join.bucket && !control::is_loopback(join.address) && !control::is_wildcard(join.address)) {
    joined.address = join.address.host;
  }
  if (!join.record.empty()) {
    joined.drain = journal::drain_from_bytes(join.record);
    joined.drain->worker = id;
  }
  if (earlier != nullptr && earlier->state != Session::State::disconnected) {
    context_.close(earlier->connection);
    sessions_.disconnect(*earlier, "it has connected again");
  }

  writes_.witness(std::max(join.last_epoch, join.highest_version));
  Session& session = sessions_.connect(id, caller.connection, join);
  directory_.add_worker(id);
  if (joined.returning) {
    directory_.begin_recount(id);
    // The worker answers this only after its notices and all that it holds.
    sessions_.sync(session, [this, &session](bool confirmed) {
      if (confirmed) resume(session);
    });
  } else {
    sessions_.set_live(session);
  }
  context_.post(std::move(joined));
  context_.post(core::SiteReported{id, join.site});
  context_.post(core::Heard{id});
  context_.run_core();
  if (const Session* member = sessions_.find(id); member != nullptr && member->live()) {
    bucket_.introduce(*member);
  }
  // If the core has refused the worker, its connection is closed by now.
  context_.answer(caller, control::Done{});
}

void Workers::resume(Session& session) {
  roster_.resume(session);
  copies_.end_recount(session.id);
  sessions_.set_live(session);
  own_stores_.watch(session);
  context_.post(std::exchange(session.resumed, {}));
  bucket_.introduce(session);
}

void Workers::receive(Session& session, const control::Message& message) {
  const WorkerId id = session.id;
  core::Resumed& resumed = session.resumed;
  std::visit(
      Overloaded{
          [&](const control::Load& load) {
            if (std::exchange(session.load, load) != load) copies_.report_usage(id);
          },
          [&](const control::Stored& in) { copies_.on_stored(id, in); },
          [&](const control::StoreChanged& in) { own_stores_.on(session, in); },
          [&](const control::Unreadable& in) { own_stores_.on(session, in); },
          [&](const control::Damaged& in) { copies_.on_damaged(session, in.object); },
          [&](const Notice& notice) {
            if (session.live()) return context_.post(core::Noticed{id, notice});
            if (resumed.own.size() + resumed.learnt.size() >= kMostNoticesRepeated) {
              throw Error(Errc::protocol, "a worker has repeated too many notices");
            }
            // A worker of the first release repeats what it has learnt as if it were its own.
            (is_coordinator_source(notice.source) ? resumed.learnt : resumed.own).push_back(notice);
          },
          [&](const control::Withdraw& in) {
            context_.post(core::NoticeWithdrawn{id, in.source});
            for (auto* notices : {&resumed.own, &resumed.learnt}) {
              std::erase_if(*notices, [&](const Notice& one) { return one.source == in.source; });
            }
          },
          [&](const control::RiskHint& in) { context_.post(core::RiskHinted{id, in.at_risk}); },
          [&](const control::SourceHealth& in) { context_.post(core::SourceHealth{id, in.why}); },
          [&](const control::MachineIdentified& in) {
            sessions_.identify_machine(session, in.machine);
            context_.post(core::MachineIdentified{id, in.machine});
            context_.post(core::SiteReported{id, in.site});
          },
          [&](const control::SendFailed& in) {
            context_.post(core::SendFailed{in.send, printable(in.cause)});
          },
          [&](const control::Probed& in) { context_.post(core::Probed{in.id, in.result}); },
          [&](const control::Synced& in) { sessions_.synced(session, in); },
          [&](const control::SendBusy& in) { context_.post(core::SendBusy{in.send}); },
          [&](const control::BucketHealth& in) { context_.post(core::BucketHealth{id, in.why}); },
          [&](const control::Uploaded& in) { bucket_.pass_on(in); },
          [&](const control::Download& in) { bucket_.pass_on(session, in); },
          [&](const control::Verify& in) { bucket_.pass_on(in); },
          [](const control::Unknown&) {},
          [](const auto&) { throw Error(Errc::protocol, "a message that no worker sends"); },
      },
      message);
}

void Workers::on(const input::PortChecked& event) {
  const Session* dead = sessions_.on(event);
  if (dead == nullptr) return;
  context_.emit(make_decision(LogLevel::warning, {"worker_lost", dead->name},
                              "lost worker " + dead->name, "its process is gone"));
  context_.post(core::WorkerLost{dead->id});
  context_.run_core();
  dismiss(event.worker, {});
}

void Workers::execute(core::Command command) {
  const auto tell = [this](WorkerId worker, control::Message message) {
    sessions_.command(worker, std::move(message));
  };
  std::visit(
      Overloaded{
          [&](const core::Refuse& in) {
            dismiss(in.worker, control::Failure{Errc::refused, in.reason});
          },
          [&](const core::Release& in) { dismiss(in.worker, control::Release{}); },
          [&](const core::SetState& in) {
            tell(in.worker, control::SetState{in.state});
            sessions_.peers_changed();
          },
          [&](const core::Admit& in) { tell(in.worker, in.admission); },
          [&](const core::Reserve& in) { tell(in.worker, control::Reserve{in.bytes}); },
          [&](core::Fallback& in) {
            tell(in.worker, control::Fallback{std::move(in.notices), sessions_.locate(in.shares)});
          },
          [&](const core::Probe& in) { start(in); },
          [&](core::Send& in) { start(std::move(in)); },
          [&](const core::Abort& in) {
            // A download is the receiver's work.
            const Session* sender = sessions_.find(in.from);
            tell(sender != nullptr && sender->bucket ? in.to : in.from, control::Abort{in.send});
          },
          [&](const core::Sync& in) {
            Session& session = *sessions_.find(in.worker);
            if (!session.live()) return;
            // A leaver's answer must cover all that its application has written by now.
            if (context_.core().open_drain(in.worker)) own_stores_.watch(session);
            sessions_.sync(session, [this, in](bool confirmed) {
              if (!confirmed) return;
              const auto answer = [this, in] { context_.post(core::Synced{in.id, in.worker}); };
              in.is_last&& own_stores_.any() ? own_stores_.confirm_copies(in.worker, answer)
                                             : answer();
            });
          },
          [&](const core::ListObjects& in) {
            copies_.execute(in);
            own_stores_.watch(sessions_.at(in.worker));
          },
          [&](const core::StopListing& in) {
            directory_.set_listed(in.worker, false);
            own_stores_.watch(sessions_.at(in.worker));
          },
          [&](const core::DropCopies& in) { copies_.execute(in); },
          [&](const core::RememberDrain& in) { remember(in.record); },
          [&](const core::ForgetDrain& in) {
            state_.erase_objects(in.drain);
            state_.put(journal::encode(in));
          },
          [&](const OneOf<core::RememberLoss, core::RememberLostPage, core::ForgetLoss> auto& in) {
            state_.put(journal::encode(in));
          },
          [&](const core::Publish& in) {
            if (auto report = context_.core().report(in.drain)) context_.emit(std::move(*report));
          },
          [&](core::Note& in) { context_.emit(std::move(in)); },
          // Native workers have no spill disk, and no object that they cannot send.
          [](const OneOf<core::MeasureSpill, core::ForceMoves> auto&) {},
          [](const core::LedgerCommand auto&) {},
      },
      command);
}

void Workers::start(core::Send send) {
  if (!bucket_.admit(send)) return;
  const Session& receiver = sessions_.at(send.to);
  sessions_.command(send.from, control::Send{send.id, receiver.address, std::move(send.objects),
                                             receiver.bucket.has_value(), receiver.id});
}

void Workers::start(const core::Probe& probe) {
  const Session& sender = sessions_.at(probe.from);
  const Session& receiver = sessions_.at(probe.to);
  if (sender.bucket || (receiver.bucket && !sender.knows_buckets)) {
    return context_.post(core::Probed{probe.id});
  }
  sessions_.command(sender.id, control::Probe{probe.id, receiver.address, probe.duration,
                                              probe.most_bytes, receiver.bucket.has_value()});
}

void Workers::remember(const core::DrainRecord& record) {
  if (record.report.outcome != DrainOutcome::running) {
    state_.erase_objects(record.report.id);
    state_.add_objects(record.report.id, record.lost);
    return state_.put(journal::encode(record, {}));
  }
  journal::Record encoded = journal::encode(record, sessions_.at(record.worker).address);
  sessions_.command(record.worker, control::Remember{journal::to_bytes(encoded.value)});
  state_.put(std::move(encoded));
}

void Workers::dismiss(WorkerId worker, control::Message last_message) {
  Session* const session = sessions_.find(worker);
  if (session == nullptr) return;
  const std::string name = session->name;
  // A leaver that is released has reported all but replicas and older versions.
  const bool is_released = std::holds_alternative<control::Release>(last_message);
  const ObjectStore::Totals unreported = is_released ? session->invalid : session->unreported;
  if (session->state != Session::State::disconnected) {
    sessions_.tell(*session, std::move(last_message));
    context_.close(session->connection);
  }
  sessions_.erase(*session);
  copies_.forget(worker, name, unreported);
}

}  // namespace sluice::server
