find_package(PkgConfig REQUIRED)
pkg_check_modules(SLUICE_JEMALLOC REQUIRED IMPORTED_TARGET GLOBAL jemalloc>=5)

sluice_library(sluice_arena arena.cpp ranges.cpp region.cpp)
target_link_libraries(sluice_arena PRIVATE PkgConfig::SLUICE_JEMALLOC)
