# Each target links with libFuzzer, or else with a driver that replays a seeded run as a test.
if(SLUICE_LIBFUZZER)
  sluice_library(sluice_fuzz_driver libfuzzer.cpp)
  target_link_options(sluice_fuzz_driver INTERFACE -fsanitize=fuzzer)
  set(short_run -runs=5000 -seed=1)
else()
  sluice_library(sluice_fuzz_driver replay.cpp)
endif()

function(sluice_fuzz_target name)
  sluice_executable(fuzz_${name} ${name}.cpp)
  target_compile_options(fuzz_${name} PRIVATE -O0)
  target_link_libraries(fuzz_${name} PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,sluice_fuzz_driver>
                                             ${ARGN} sluice_base)
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${name}-corpus)
  file(MAKE_DIRECTORY ${corpus})
  add_test(NAME Fuzz.${name} COMMAND fuzz_${name} ${short_run} ${corpus})
endfunction()

sluice_fuzz_target(frames sluice_control)
sluice_fuzz_target(journal sluice_journal)
sluice_fuzz_target(notices sluice_notices)
# Its own definitions come first, and replace the library's HTTP client.
target_link_options(fuzz_notices PRIVATE LINKER:--allow-multiple-definition)
sluice_fuzz_target(parked sluice_parking)
sluice_fuzz_target(units)
if(SLUICE_BUILD_CLI)
  sluice_fuzz_target(scenarios sluice_cli_parts)
endif()
