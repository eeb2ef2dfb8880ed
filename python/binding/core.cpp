#include "coordinator/core/core.h"

#include <utility>
#include <variant>

#include "base/decision.h"
#include "base/format.h"
#include "base/notices.h"
#include "base/settings.h"
#include "python/binding/binding.h"
#include "transfer/rpc/status_json.h"

// Losses are tuples, so that a host can store them.
namespace nanobind::detail {

template <>
struct type_caster<sluice::core::Amount>
    : StructAsTuple<sluice::core::Amount, &sluice::core::Amount::bytes,
                    &sluice::core::Amount::objects> {};

template <>
struct type_caster<sluice::core::LossRecord>
    : StructAsTuple<sluice::core::LossRecord, &sluice::core::LossRecord::id,
                    &sluice::core::LossRecord::worker, &sluice::core::LossRecord::name,
                    &sluice::core::LossRecord::at, &sluice::core::LossRecord::cause,
                    &sluice::core::LossRecord::drain, &sluice::core::LossRecord::had_no_notice,
                    &sluice::core::LossRecord::unnamed> {};

template <>
struct type_caster<sluice::core::LostPage>
    : StructAsTuple<sluice::core::LostPage, &sluice::core::LostPage::loss,
                    &sluice::core::LostPage::number, &sluice::core::LostPage::objects> {};

}  // namespace nanobind::detail

namespace sluice::python {
namespace {

using namespace nb::literals;
using namespace core;

// Finds the kind of event among those that are bound.
template <typename... Kinds>
Event to_event(nb::handle object, std::type_identity<std::variant<Kinds...>> /*kinds*/) {
  std::optional<Event> event;
  const auto try_kind = [&]<typename Kind>() {
    if (!object.type().is(nb::type<Kind>())) return false;
    event = *nb::inst_ptr<Kind>(object);
    return true;
  };
  if (!(try_kind.template operator()<Kinds>() || ...)) throw nb::type_error("not an event");
  return std::move(*event);
}

// Commands that are not bound are left out: they follow from options that Python cannot set.
nb::list to_list(std::vector<Command> commands) {
  nb::list list;
  const auto append = [&]<typename Kind>(Kind& command) {
    if (nb::type<Kind>().is_valid()) list.append(nb::cast(std::move(command)));
  };
  for (Command& command : commands) std::visit(append, command);
  return list;
}

nb::tuple step(Core& core, nb::handle object, Duration now) {
  const Event event = to_event(object, std::type_identity<Event>{});
  Step result;
  {
    const GilRelease unlocked;
    result = core.step(event, TimePoint{now});
  }
  std::optional<Duration> wake_at;
  if (result.wake_at) wake_at = result.wake_at->time_since_epoch();
  return nb::make_tuple(to_list(std::move(result.commands)), wake_at);
}

void bind_values(nb::module_& module) {
  nb::enum_<WorkerState>(module, "WorkerState")
      .value("running", WorkerState::running)
      .value("holding", WorkerState::holding)
      .value("draining", WorkerState::draining);
  nb::enum_<Immovability>(module, "Immovability")
      .value("lasting", Immovability::lasting)
      .value("until_forced", Immovability::until_forced)
      .value("lost", Immovability::lost);
  nb::enum_<LogLevel>(module, "LogLevel")
      .value("debug", LogLevel::debug)
      .value("info", LogLevel::info)
      .value("warning", LogLevel::warning)
      .value("error", LogLevel::error);
  nb::class_<Notice>(module, "Notice")
      .def(nb::init<std::string, std::optional<Duration>, bool, bool>(), "source"_a,
           "time_left"_a = nb::none(), "whole_machine"_a = false, "firm"_a = false)
      .def_ro("source", &Notice::source)
      .def_ro("time_left", &Notice::time_left)
      .def_ro("whole_machine", &Notice::whole_machine)
      .def_ro("firm", &Notice::firm);
  nb::class_<Admission>(module, "Admission")
      .def_ro("open", &Admission::open)
      .def_ro("within", &Admission::within)
      .def_ro("output_bytes", &Admission::output_bytes);
  nb::class_<Exposure>(module, "Exposure")
      .def(nb::init<WorkerId, std::uint64_t, std::uint64_t>(), "worker"_a, "bytes"_a, "objects"_a);
  nb::class_<Forecast>(module, "Forecast")
      .def_ro("notice_seconds", &Forecast::notice_seconds)
      .def_ro("estimated_seconds", &Forecast::estimated_seconds)
      .def_ro("lost_bytes", &Forecast::lost_bytes);
  nb::class_<DrainRecord>(module, "DrainRecord")
      .def_ro("worker", &DrainRecord::worker)
      .def_prop_ro("id", [](const DrainRecord& record) { return record.report.id; })
      .def_prop_ro("source", [](const DrainRecord& record) { return record.report.source; })
      .def_prop_ro("deadline", [](const DrainRecord& record) { return record.report.deadline; })
      .def_prop_ro("deadline_is_firm",
                   [](const DrainRecord& record) { return record.report.deadline_is_firm; })
      .def_prop_ro("is_open", [](const DrainRecord& record) {
        return record.report.outcome == DrainOutcome::running;
      });
}

void bind_events(nb::module_& module) {
  using Bytes = std::uint64_t;
  using Count = std::uint32_t;
  using Notices = std::vector<Notice>;
  nb::class_<Tick>(module, "Tick").def(nb::init<>());
  // By name, since a field that is added among its flags would silently take the next argument.
  nb::class_<WorkerJoined>(module, "WorkerJoined")
      .def(
          "__init__",
          [](WorkerJoined* self, WorkerId worker, std::string name, std::string machine,
             Bytes memory, bool honours_reservations, bool parking, Bytes spill,
             std::optional<Duration> grace, Bytes disk_rate, std::string supervisor,
             std::string address, std::string bucket) {
            new (self) WorkerJoined{.worker = worker,
                                    .name = std::move(name),
                                    .machine = std::move(machine),
                                    .memory = memory,
                                    .honours_reservations = honours_reservations,
                                    .parking = parking,
                                    .spill = spill,
                                    .grace = grace,
                                    .disk_rate = disk_rate,
                                    .supervisor = std::move(supervisor),
                                    .address = std::move(address),
                                    .bucket = std::move(bucket)};
          },
          "worker"_a, "name"_a, "machine"_a, "memory"_a, "honours_reservations"_a = true,
          "parking"_a = false, "spill"_a = 0, "grace"_a = nb::none(), "disk_rate"_a = 0,
          "supervisor"_a = "", "address"_a = "", "bucket"_a = "")
      .def_ro("worker", &WorkerJoined::worker)
      .def_rw("machine", &WorkerJoined::machine)
      .def_rw("returning", &WorkerJoined::returning);
  nb::class_<Resumed>(module, "Resumed")
      .def(nb::init<WorkerId, Notices, Notices>(), "worker"_a, "own"_a, "learnt"_a);
  nb::class_<WorkerLost>(module, "WorkerLost")
      .def(nb::init<WorkerId>(), "worker"_a)
      .def_ro("worker", &WorkerLost::worker);
  nb::class_<ObjectsLost>(module, "ObjectsLost")
      .def(
          "__init__",
          [](ObjectsLost* self, WorkerId worker, std::vector<ObjectInfo> objects,
             std::string cause) {
            new (self) ObjectsLost{
                .worker = worker, .objects = std::move(objects), .cause = std::move(cause)};
          },
          "worker"_a, "objects"_a, "cause"_a = "");
  nb::class_<NoLongerLost>(module, "NoLongerLost")
      .def(nb::init<std::vector<std::string>>(), "keys"_a);
  nb::class_<LossesRestored>(module, "LossesRestored")
      .def(nb::init<std::vector<LossRecord>, std::vector<LostPage>>(), "losses"_a, "pages"_a)
      .def_ro("losses", &LossesRestored::losses)
      .def_ro("pages", &LossesRestored::pages);
  nb::class_<MachineIdentified>(module, "MachineIdentified")
      .def(nb::init<WorkerId, std::string>(), "worker"_a, "machine"_a)
      .def_ro("worker", &MachineIdentified::worker)
      .def_ro("machine", &MachineIdentified::machine);
  nb::class_<SiteReported>(module, "SiteReported")
      .def(nb::init<WorkerId, Site>(), "worker"_a, "site"_a)
      .def_ro("worker", &SiteReported::worker);
  nb::class_<Retiring>(module, "Retiring")
      .def(nb::init<WorkerId, bool>(), "worker"_a, "retiring"_a = true)
      .def_ro("worker", &Retiring::worker);
  nb::class_<DrainsRestored>(module, "DrainsRestored")
      .def(nb::init<std::vector<DrainRecord>>(), "drains"_a);
  nb::class_<Usage>(module, "Usage")
      .def(
          "__init__",
          [](Usage* self, WorkerId worker, Bytes bytes, std::uint64_t objects, Count tasks,
             Bytes task_output_bytes, std::optional<Bytes> most_room, std::string kept_up_by,
             Bytes spill_rate, bool runs_service, std::optional<Bytes> usable_memory) {
            new (self) Usage{.worker = worker,
                             .bytes = bytes,
                             .objects = objects,
                             .tasks = tasks,
                             .task_output_bytes = task_output_bytes,
                             .most_room = most_room,
                             .kept_up_by = std::move(kept_up_by),
                             .spill_rate = spill_rate,
                             .runs_service = runs_service,
                             .usable_memory = usable_memory};
          },
          "worker"_a, "bytes"_a, "objects"_a, "tasks"_a = 0, "task_output_bytes"_a = 0,
          "most_room"_a = nb::none(), "kept_up_by"_a = "", "spill_rate"_a = 0,
          "runs_service"_a = false, "usable_memory"_a = nb::none())
      .def_ro("worker", &Usage::worker);
  nb::class_<CostsUnknown>(module, "CostsUnknown").def(nb::init<WorkerId>(), "worker"_a);
  nb::class_<WorkRestarted>(module, "WorkRestarted")
      .def(nb::init<WorkerId, std::uint64_t, std::uint64_t>(), "worker"_a, "tasks"_a = 0,
           "shuffles"_a = 0);
  nb::class_<Noticed>(module, "Noticed")
      .def(nb::init<WorkerId, Notice>(), "worker"_a, "notice"_a)
      .def_ro("worker", &Noticed::worker)
      .def_ro("notice", &Noticed::notice);
  nb::class_<NoticeWithdrawn>(module, "NoticeWithdrawn")
      .def(nb::init<WorkerId, std::string>(), "worker"_a, "source"_a)
      .def_ro("worker", &NoticeWithdrawn::worker)
      .def_ro("source", &NoticeWithdrawn::source);
  nb::class_<RiskHinted>(module, "RiskHinted")
      .def(nb::init<WorkerId, bool>(), "worker"_a, "at_risk"_a = true)
      .def_ro("worker", &RiskHinted::worker);
  nb::class_<SourceHealth>(module, "SourceHealth")
      .def(nb::init<WorkerId, std::string>(), "worker"_a, "why"_a)
      .def_ro("worker", &SourceHealth::worker);
  nb::class_<BucketHealth>(module, "BucketHealth")
      .def(nb::init<WorkerId, std::string>(), "worker"_a, "why"_a)
      .def_ro("worker", &BucketHealth::worker);
  nb::class_<Expected>(module, "Expected").def(nb::init<Count, Duration>(), "count"_a, "within"_a);
  nb::class_<CopiesReported>(module, "CopiesReported")
      .def(nb::init<std::vector<WorkerId>, std::vector<ObjectInfo>, std::string, Immovability>(),
           "holders"_a, "objects"_a, "immovable_because"_a = "",
           "immovability"_a = Immovability::lasting);
  nb::class_<SendFailed>(module, "SendFailed")
      .def(nb::init<CommandId, std::string>(), "send"_a, "cause"_a);
  nb::class_<SendBusy>(module, "SendBusy").def(nb::init<CommandId>(), "send"_a);
  nb::class_<Synced>(module, "Synced").def(nb::init<CommandId, WorkerId>(), "id"_a, "worker"_a);
  nb::class_<Probed>(module, "Probed")
      .def(nb::init<CommandId, std::optional<ProbeResult>, double, double>(), "id"_a,
           "result"_a.none(), "seconds_per_byte"_a = 0.0, "seconds_per_object"_a = 0.0)
      .def_ro("id", &Probed::id)
      .def_ro("result", &Probed::result);
  module.attr("PAGE_OBJECTS") = kPageObjects;
  module.attr("SCHEDULER_SOURCE") = kSchedulerSource;
  module.attr("OUTSIDE_FLEET") = kOutsideFleet;
}

void bind_commands(nb::module_& module) {
  nb::class_<Refuse>(module, "Refuse")
      .def_ro("worker", &Refuse::worker)
      .def_ro("reason", &Refuse::reason);
  nb::class_<SetState>(module, "SetState")
      .def_ro("worker", &SetState::worker)
      .def_ro("state", &SetState::state);
  nb::class_<Admit>(module, "Admit")
      .def_ro("worker", &Admit::worker)
      .def_ro("admission", &Admit::admission);
  nb::class_<ListObjects>(module, "ListObjects").def_ro("worker", &ListObjects::worker);
  nb::class_<StopListing>(module, "StopListing").def_ro("worker", &StopListing::worker);
  nb::class_<Sync>(module, "Sync")
      .def_ro("id", &Sync::id)
      .def_ro("worker", &Sync::worker)
      .def_ro("is_last", &Sync::is_last);
  nb::class_<Reserve>(module, "Reserve")
      .def_ro("worker", &Reserve::worker)
      .def_ro("bytes", &Reserve::bytes);
  nb::class_<Probe>(module, "Probe")
      .def_ro("id", &Probe::id)
      .def_ro("sender", &Probe::from)
      .def_ro("to", &Probe::to)
      .def_ro("duration", &Probe::duration)
      .def_ro("most_bytes", &Probe::most_bytes);
  nb::class_<MeasureSpill>(module, "MeasureSpill").def_ro("worker", &MeasureSpill::worker);
  nb::class_<ForceMoves>(module, "ForceMoves").def_ro("worker", &ForceMoves::worker);
  nb::class_<Send>(module, "Send")
      .def_ro("id", &Send::id)
      .def_ro("sender", &Send::from)
      .def_ro("to", &Send::to)
      .def_ro("objects", &Send::objects)
      .def_ro("is_spare", &Send::is_spare);
  nb::class_<Abort>(module, "Abort").def_ro("send", &Abort::send).def_ro("sender", &Abort::from);
  nb::class_<DropCopies>(module, "DropCopies")
      .def_ro("worker", &DropCopies::worker)
      .def_ro("objects", &DropCopies::objects);
  nb::class_<Release>(module, "Release").def_ro("worker", &Release::worker);
  nb::class_<Publish>(module, "Publish").def_ro("drain", &Publish::drain);
  nb::class_<RememberDrain>(module, "RememberDrain").def_ro("record", &RememberDrain::record);
  nb::class_<ForgetDrain>(module, "ForgetDrain").def_ro("drain", &ForgetDrain::drain);
  nb::class_<RememberLoss>(module, "RememberLoss").def_ro("record", &RememberLoss::record);
  nb::class_<RememberLostPage>(module, "RememberLostPage").def_ro("page", &RememberLostPage::page);
  nb::class_<ForgetLoss>(module, "ForgetLoss").def_ro("loss", &ForgetLoss::loss);
  nb::class_<Note>(module, "Note")
      .def_ro("level", &Note::level)
      .def_ro("drain", &Note::drain)
      .def_ro("kind", &Note::kind)
      .def_prop_ro("subject", [](const Note& note) { return lenient_str(note.subject); })
      .def_prop_ro("message", [](const Note& note) { return lenient_str(note.message); })
      .def_prop_ro("reason", [](const Note& note) { return lenient_str(note.reason); })
      .def_prop_ro("text", [](const Note& note) { return lenient_str(printable(log_line(note))); });
}

}  // namespace

void bind_core(nb::module_& module) {
  bind_values(module);
  bind_events(module);
  bind_commands(module);
  nb::class_<Core>(module, "Core")
      .def(
          "__init__",
          [](Core* self, const NamedTexts& policy, std::string own_machine, double unix_epoch,
             const std::optional<LedgerOptions>& ledger, CommandId last_command,
             bool releases_stranded) {
            new (self) Core({.policy = read_settings(policy_settings(), policy),
                             .own_machine = std::move(own_machine),
                             .unix_epoch = unix_epoch,
                             .releases_stranded = releases_stranded,
                             .last_command = last_command,
                             .ledger = ledger.value_or(LedgerOptions{})});
          },
          "policy"_a, "own_machine"_a = "", "unix_epoch"_a = 0.0, "ledger"_a = nb::none(),
          "last_command"_a = 0, "releases_stranded"_a = false)
      .def("step", step, "event"_a, "now"_a)
      .def("status_json", [](const Core& core) { return to_json(core.status()); })
      .def("losses_json", [](const Core& core) { return control::losses_to_json(core.losses()); })
      .def(
          "report_json",
          [](const Core& core, DrainId drain) -> std::optional<std::string> {
            if (const auto report = core.report(drain)) return control::report_to_json(*report);
            return {};
          },
          "drain"_a)
      .def("forecast", &Core::forecast, "wave"_a)
      .def("notice_sources", &Core::notice_sources, "worker"_a);
}

}  // namespace sluice::python
