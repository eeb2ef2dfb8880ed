# Sluice::jemalloc is apart from Sluice::sluice, because jemalloc replaces the heap of whatever
# links it, and cannot be loaded into Python.

find_package(PkgConfig REQUIRED)
if(SLUICE_BUILD_CLI OR SLUICE_BUILD_BENCHMARKS)
  set(required REQUIRED)
endif()
pkg_check_modules(SLUICE_JEMALLOC ${required} IMPORTED_TARGET GLOBAL jemalloc>=5)
if(NOT SLUICE_JEMALLOC_FOUND)
  return()
endif()

sluice_library(sluice_arena allocator.cpp prefaulted_pages.cpp)
target_link_libraries(sluice_arena PRIVATE sluice_base PkgConfig::SLUICE_JEMALLOC)
