add_subdirectory(notices)
add_subdirectory(store/bucket)
add_subdirectory(store/disk)
add_subdirectory(store/memory)

# The agent does no I/O, so a simulation can link it alone.
sluice_library(sluice_agent agent/agent.cpp agent/coordinator_session.cpp agent/gate.cpp
               agent/puts.cpp agent/send_history.cpp agent/solo_drain.cpp)
target_link_libraries(sluice_agent PUBLIC sluice_base)

sluice_library(
  sluice_worker
  bucket_client.cpp
  runtime.cpp
  store/own/check_store.cpp
  store/own/checked_store.cpp
  store/own/known_objects.cpp
  store/own/own_storage.cpp
  store/own/store_poller.cpp
  store/own/tracked_store.cpp
  store/receipts.cpp
  store/storage.cpp
  worker.cpp)
target_link_libraries(sluice_worker PUBLIC sluice_control PRIVATE sluice_agent sluice_notices
                                                                  sluice_bucket sluice_parking sluice_store)
