sluice_library(sluice_waves bound.cpp rival.cpp waves.cpp)
target_link_libraries(sluice_waves PUBLIC sluice_sim)

sluice_executable(wave_bench wave_bench.cpp)
target_link_libraries(wave_bench PRIVATE sluice_waves)

sluice_executable(scale_bench scale_bench.cpp)
target_link_libraries(scale_bench PRIVATE sluice_core)
