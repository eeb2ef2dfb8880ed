sluice_library(sluice_journal journal/format.cpp journal/journal.cpp)
sluice_capnp(sluice_journal journal/journal.capnp)
target_link_libraries(sluice_journal PUBLIC sluice_transfer PRIVATE PkgConfig::SLUICE_XXHASH)

sluice_library(
  sluice_server
  bucket_relay.cpp
  coordinator.cpp
  directory/copies.cpp
  directory/directory.cpp
  directory/key_order.cpp
  directory/tombstones.cpp
  directory/writes.cpp
  journal/persistent_state.cpp
  journal/records.cpp
  own_stores.cpp
  puts.cpp
  reads.cpp
  removals.cpp
  requests.cpp
  roster.cpp
  server.cpp
  sessions.cpp
  workers.cpp)
sluice_capnp(sluice_server journal/ledger.capnp)
sluice_capnp(sluice_server journal/state.capnp)
target_link_libraries(sluice_server PUBLIC sluice_control sluice_core sluice_journal sluice_monitor
                                           sluice_providers)
target_link_libraries(sluice_server PRIVATE PkgConfig::SLUICE_XXHASH)
