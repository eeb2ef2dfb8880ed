find_package(benchmark CONFIG REQUIRED)

sluice_executable(transfer_bench transfer_bench.cpp)
target_link_libraries(transfer_bench PRIVATE sluice_arena sluice_store sluice_transfer
                                             benchmark::benchmark_main)
# Google Benchmark's macros use __COUNTER__, which Clang calls an extension.
target_compile_options(transfer_bench PRIVATE -Wno-pedantic)

sluice_executable(drain_tool drain_tool.cpp)
target_link_libraries(drain_tool PRIVATE sluice sluice_control)

# A build that has no hiredis leaves this benchmark out.
pkg_check_modules(SLUICE_HIREDIS QUIET IMPORTED_TARGET hiredis)
if(SLUICE_HIREDIS_FOUND)
  sluice_executable(calls_bench calls_bench.cpp)
  target_link_libraries(calls_bench PRIVATE sluice PkgConfig::SLUICE_HIREDIS)
endif()

add_subdirectory(waves)
