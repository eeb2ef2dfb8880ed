sluice_executable(
  fleet_chaos
  ../coordinator/machines/cloud.cpp
  client.cpp
  coordinator_process.cpp
  final_checks.cpp
  fleet.cpp
  history.cpp
  invariants.cpp
  main.cpp
  network.cpp
  scenario.cpp
  worker_process.cpp)
target_link_libraries(fleet_chaos PRIVATE sluice_agent sluice_server sluice_sim sluice_store)
add_test(NAME FleetChaos.TenThousandSeeds COMMAND fleet_chaos 10000)
