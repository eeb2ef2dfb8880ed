add_subdirectory(notices)
add_subdirectory(parking)
add_subdirectory(store)

sluice_library(sluice_worker agent.cpp gate.cpp intake.cpp lifeboat.cpp membership.cpp standing_notices.cpp storage.cpp worker.cpp)
target_link_libraries(sluice_worker PUBLIC sluice_control PRIVATE sluice_notices sluice_parking sluice_store)
