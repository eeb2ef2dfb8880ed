@0xd3a86c1f52b7e904;
# The server's records in the journal. This schema only grows.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::journal::schema");

# Kind `epoch`, with no name: the latest epoch.
# Kind `tombstone`, named by the XXH3-128 of a key: the version below which that key is dead.
struct Number {
  value @0 :UInt64;
}

# Kind `drain`, named by its id. Leavers keep one too. Kind `drain_objects`, named ID/PAGE, is a
# Held of control.capnp: what the leaver of an open drain holds, or what an ended one has lost.
struct Drain {
  report @0 :Text;  # as in `status --json`
  worker @1 :UInt64;
  machine @2 :Text;
  host @3 :Text;  # of the leaver's data port
  port @4 :UInt16;
  noticeLength @5 :Int64 = -1;  # nanoseconds, or -1 for the time from the notice to the deadline
  holdIsOver @6 :Bool;
  objectsAreUnknown @7 :Bool;
}

struct Amount {
  bytes @0 :UInt64;
  objects @1 :UInt64;
}

# Kind `loss`, named by its id. The fields are those of core::LossRecord. Kind `loss_objects`, named
# ID/PAGE, is a Held of control.capnp: some of its objects that are missing still.
struct Loss {
  worker @0 :UInt64;
  name @1 :Text;
  at @2 :Float64;
  cause @3 :Text;
  drain @4 :UInt64;
  hadNoNotice @5 :Bool;
  unnamed @6 :Amount;
}

# Kind `holdings`, named by a worker's id. Kind `fleet_holdings`, with no name, is the Amount of the
# whole fleet. A journal without that record is from a release that kept no losses.
struct Holdings {
  name @0 :Text;
  counted @1 :Amount;
  unreported @2 :Amount;
  parks @3 :Bool;
  isLost @4 :Bool;
}
