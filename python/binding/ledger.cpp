#include "base/machine_id.h"
#include "coordinator/core/machines/messages.h"
#include "coordinator/providers/provider.h"
#include "python/binding/binding.h"

namespace sluice::python {
namespace {

using namespace nb::literals;
using namespace core;
using Words = std::vector<std::string>;

struct CommandProvider {
  std::unique_ptr<providers::Provider> provider;
};

void bind_options(nb::module_& module) {
  nb::class_<FleetOptions>(module, "FleetOptions")
      .def(nb::init<>())
      .def_rw("min", &FleetOptions::min)
      .def_rw("max", &FleetOptions::max)
      .def_rw("idle_timeout", &FleetOptions::idle_timeout)
      .def_rw("lease", &FleetOptions::lease)
      .def_rw("reconcile_every", &FleetOptions::reconcile_every)
      .def_rw("boot_timeout", &FleetOptions::boot_timeout)
      .def_rw("pools", &FleetOptions::pools)
      .def_rw("fallback_after", &FleetOptions::fallback_after)
      .def_rw("hint_launches", &FleetOptions::hint_launches)
      .def_rw("adopt", &FleetOptions::adopt)
      .def_rw("requeue_preempted", &FleetOptions::requeue_preempted)
      .def_rw("requeue_failed", &FleetOptions::requeue_failed);
  nb::class_<LedgerOptions>(module, "LedgerOptions")
      .def(
          "__init__",
          [](LedgerOptions* self, const FleetOptions& fleet, bool leases, bool has_provider,
             bool trusts_listing) {
            new (self) LedgerOptions{.fleet = fleet,
                                     .leases = leases,
                                     .has_provider = has_provider,
                                     .trusts_listing = trusts_listing,
                                     .token_prefix = "adopted"};
          },
          "fleet"_a, "leases"_a = false, "has_provider"_a = false, "trusts_listing"_a = false);
}

void bind_messages(nb::module_& module) {
  nb::class_<ListedMachine>(module, "ListedMachine")
      .def(nb::init<std::string>(), "id"_a)
      .def_ro("id", &ListedMachine::id);
  nb::class_<LostTasks>(module, "LostTasks")
      .def_prop_ro("worker", [](const LostTasks& tasks) { return lenient_str(tasks.worker); })
      .def_ro("count", &LostTasks::count)
      .def_ro("max_requeues", &LostTasks::max_requeues)
      .def_ro("preempted", &LostTasks::preempted)
      .def("should_requeue", &LostTasks::should_requeue, "earlier_requeues"_a);

  nb::class_<Heard>(module, "Heard").def(nb::init<WorkerId>(), "worker"_a);
  nb::class_<Adopted>(module, "Adopted")
      .def(nb::init<std::string>(), "machine"_a)
      .def_ro("machine", &Adopted::machine);
  nb::class_<Terminated>(module, "Terminated")
      .def(nb::init<std::string, std::string>(), "machine"_a, "error"_a = "");
  nb::class_<MachinesListed>(module, "MachinesListed")
      .def(nb::init<CommandId, std::vector<ListedMachine>, std::string>(), "id"_a, "machines"_a,
           "error"_a = "");

  nb::class_<ListMachines>(module, "ListMachines").def_ro("id", &ListMachines::id);
  nb::class_<Terminate>(module, "Terminate").def_ro("machine", &Terminate::machine);
  nb::class_<ReportTasks>(module, "ReportTasks")
      .def_ro("worker", &ReportTasks::worker)
      .def_ro("tasks", &ReportTasks::tasks);
}

}  // namespace

void bind_ledger(nb::module_& module) {
  bind_options(module);
  bind_messages(module);
  module.def(
      "is_same_machine",
      [](const std::string& one, const std::string& other) { return is_same_machine(one, other); },
      "one"_a, "other"_a);
  nb::class_<CommandProvider>(module, "CommandProvider")
      .def(
          "__init__",
          [](CommandProvider* self, Words list, Words terminate) {
            new (self)
                CommandProvider{providers::make_command_provider({.kind = ProviderKind::command,
                                                                  .terminate = std::move(terminate),
                                                                  .list = std::move(list)})};
          },
          "list"_a, "terminate"_a)
      .def(
          "list", [](CommandProvider& self) { return self.provider->list(); }, WithoutGil{})
      .def(
          "terminate",
          [](CommandProvider& self, const std::string& machine) {
            self.provider->terminate(machine);
          },
          "machine"_a, WithoutGil{});
}

}  // namespace sluice::python
