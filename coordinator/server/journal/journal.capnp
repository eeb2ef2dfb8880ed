@0x8f175d102d5f2e0a;
# The body of one entry in the journal. format.h describes what surrounds it. This schema only grows.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::journal::schema");

struct Change {
  kind @0 :UInt16;  # a journal::Kind
  key @1 :Data;
  value @2 :Data;   # a message in the kind's own schema; empty erases the record
}

struct Entry {
  changes @0 :List(Change);
}
