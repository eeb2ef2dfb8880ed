#include "coordinator/server/journal/ledger.h"

#include "coordinator/server/journal/ledger.capnp.h"
#include "transfer/net/frame.h"

namespace sluice::journal {
namespace {

core::MachineRecord read_machine(const std::string& token, const Value& value) {
  return transfer::read_frame<schema::Machine>(value, [&](schema::Machine::Reader in) {
    const auto state = static_cast<core::MachineState>(in.getState());
    if (state > core::MachineState::gone) {
      throw Error(Errc::protocol,
                  "the journal has a machine in a state that this release does not know");
    }
    return core::MachineRecord{token, in.getId().cStr(), in.getPool().cStr(), state,
                               in.getOrigin().cStr()};
  });
}

}  // namespace

void record(Journal& journal, const core::RememberMachine& change) {
  const Key key{Kind::machine, change.token};
  if (!change.record) return journal.erase(key);
  capnp::MallocMessageBuilder message;
  auto out = message.initRoot<schema::Machine>();
  out.setId(change.record->id);
  out.setPool(change.record->pool);
  out.setState(static_cast<std::uint16_t>(change.record->state));
  out.setOrigin(change.record->origin);
  journal.put(key, transfer::to_frame(message));
}

void record(Journal& journal, const core::RememberScale& change) {
  capnp::MallocMessageBuilder message;
  message.initRoot<schema::FleetTarget>().setMachines(change.machines);
  journal.put({Kind::fleet_target}, transfer::to_frame(message));
}

core::Restored restore_ledger(const Journal& journal) {
  core::Restored restored;
  for (const auto& [token, value] : journal.read(Kind::machine)) {
    restored.machines.push_back(read_machine(token, value));
  }
  for (const auto& [name, value] : journal.read(Kind::fleet_target)) {
    restored.scale =
        transfer::read_frame<schema::FleetTarget>(value, [](auto in) { return in.getMachines(); });
  }
  return restored;
}

}  // namespace sluice::journal
