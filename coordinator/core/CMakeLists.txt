sluice_library(
  sluice_core
  core.cpp
  dispatcher.cpp
  drain.cpp
  drains.cpp
  fleet.cpp
  inventory.cpp
  link.cpp
  pilot.cpp
  plan/lanes.cpp
  plan/placement.cpp
  plan/plan.cpp
  plan/timing.cpp
  prober.cpp
  reports.cpp
  survey.cpp)
target_link_libraries(sluice_core PUBLIC sluice_base)
