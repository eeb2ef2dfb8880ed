@0xc5f639c016eb0f27;
# The ledger's records in the journal. This schema only grows.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::journal::schema");

# Kind::machine, under its launch token. The fields are those of core::MachineRecord.
struct Machine {
  id @0 :Text;
  pool @1 :Text;
  state @2 :UInt16;
  origin @3 :Text;
}

# Kind::fleet_target, under the empty name.
struct FleetTarget {
  machines @0 :UInt32;
}
