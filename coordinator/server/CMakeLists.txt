add_subdirectory(journal)

sluice_library(
  sluice_server
  chronicle.cpp
  connections.cpp
  coordinator.cpp
  core_host.cpp
  directory/directory.cpp
  directory/tombstones.cpp
  directory/writes.cpp
  heartbeats.cpp
  journal/persistent_state.cpp
  machines.cpp
  requests.cpp
  sessions.cpp)
sluice_capnp(sluice_server journal/state.capnp)
target_link_libraries(sluice_server PUBLIC sluice_control sluice_core sluice_journal sluice_monitor
                                           sluice_providers)
target_link_libraries(sluice_server PRIVATE PkgConfig::SLUICE_XXHASH)
