sluice_library(sluice_store store.cpp)
target_link_libraries(sluice_store PUBLIC sluice_base)

# The arena needs jemalloc, which a program that only links the library need not have.
if(SLUICE_BUILD_CLI OR SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(arena)
endif()
