# The library is static, so a program links its dependencies too.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(fmt)
find_dependency(CURL 7.87)
find_dependency(OpenSSL 3)
find_dependency(PkgConfig)
pkg_check_modules(SLUICE_CAPNP REQUIRED IMPORTED_TARGET capnp)
pkg_check_modules(SLUICE_LZ4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(SLUICE_XXHASH REQUIRED IMPORTED_TARGET libxxhash)

include(${CMAKE_CURRENT_LIST_DIR}/SluiceTargets.cmake)

# Only a program that links Sluice::jemalloc needs jemalloc.
pkg_check_modules(SLUICE_JEMALLOC QUIET IMPORTED_TARGET jemalloc>=5)
if(SLUICE_JEMALLOC_FOUND)
  include(${CMAKE_CURRENT_LIST_DIR}/SluiceJemalloc.cmake OPTIONAL)
endif()
