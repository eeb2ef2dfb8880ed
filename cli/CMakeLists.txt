find_package(CLI11 CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

# The parts of the program that need no fleet, so that they can be tested without one.
sluice_library(
  sluice_cli_parts
  demo/timeline.cpp
  files.cpp
  progress.cpp
  render.cpp
  settings/arguments.cpp
  settings/fleet.cpp
  settings/policy.cpp
  settings/settings.cpp
  settings/table.cpp
  simulate/scenario_file.cpp
  simulate/summary.cpp
  simulate/svg_timeline.cpp
  terminal.cpp)
target_link_libraries(sluice_cli_parts PUBLIC sluice_base PRIVATE sluice_control tomlplusplus::tomlplusplus)

sluice_executable(
  sluice_cli
  command_line.cpp
  commands/common.cpp
  commands/coordinator.cpp
  commands/demo.cpp
  commands/doctor.cpp
  commands/drain.cpp
  commands/fleet.cpp
  commands/get.cpp
  commands/keys.cpp
  commands/parking.cpp
  commands/prestop.cpp
  commands/purge.cpp
  commands/put.cpp
  commands/simulate.cpp
  commands/status.cpp
  commands/worker.cpp
  demo/process.cpp
  demo/wave.cpp
  doctor/bucket.cpp
  doctor/fleet.cpp
  doctor/platform.cpp
  interrupts.cpp
  log.cpp
  main.cpp
  settings/notices.cpp)
target_link_libraries(sluice_cli PRIVATE sluice_arena sluice_bucket sluice_cli_parts sluice_json sluice_notice_mocks
                                         sluice_server sluice_sim sluice_worker CLI11::CLI11 spdlog::spdlog)
set_target_properties(sluice_cli PROPERTIES OUTPUT_NAME sluice RUNTIME_OUTPUT_DIRECTORY
                                                               ${PROJECT_BINARY_DIR})
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_DEFINITIONS
                                                        SLUICE_VERSION="${PROJECT_VERSION}")
# CLI11 runs once, and takes several times longer to optimise than the rest of the program.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
