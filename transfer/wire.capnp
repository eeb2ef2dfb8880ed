@0xd6a3f1c48b27e905;
# The handshake of every connection, and the headers of data streams. Fields are only ever added.

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("sluice::transfer::schema");

struct Hello {
  oldestVersion @0 :UInt16;
  newestVersion @1 :UInt16;
  service @2 :Service;
  hasSecret @3 :Bool;

  enum Service {
    control @0;
    data @1;
  }
}
