add_subdirectory(notices)
add_subdirectory(store/disk)
add_subdirectory(store/memory)

sluice_library(
  sluice_worker
  agent/agent.cpp
  agent/gate.cpp
  agent/membership.cpp
  agent/solo_drain.cpp
  agent/standing_notices.cpp
  store/receipts.cpp
  store/storage.cpp
  worker.cpp)
target_link_libraries(sluice_worker PUBLIC sluice_control PRIVATE sluice_notices sluice_parking sluice_store)
