sluice_library(
  sluice_server
  archive.cpp
  beacon.cpp
  chronicle.cpp
  connections.cpp
  coordinator.cpp
  core_host.cpp
  directory.cpp
  graveyard.cpp
  machines.cpp
  members.cpp
  requests.cpp
  writes.cpp)
sluice_capnp(sluice_server archive.capnp)
target_link_libraries(sluice_server PUBLIC sluice_control sluice_core sluice_journal sluice_monitor
                                           sluice_providers)
target_link_libraries(sluice_server PRIVATE PkgConfig::SLUICE_XXHASH)
