@0xd3a86c1f52b7e904;
# The server's records in the journal. This schema only grows.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::server::schema");

# Kind `epoch`, with no name: the latest epoch.
# Kind `grave`, named by the XXH3-128 of a key: the version below which that key is dead.
struct Number {
  value @0 :UInt64;
}

# Kind `drain`, named by its id. Kind `stock`, named ID/PAGE, is a Held of control.capnp.
struct Drain {
  report @0 :Text;  # as in `status --json`
  process @1 :UInt64;
}
