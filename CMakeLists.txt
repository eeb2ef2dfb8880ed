cmake_minimum_required(VERSION 3.25)
project(
  Sluice
  VERSION 0.2.0
  DESCRIPTION "A graceful-drain coordinator for in-memory compute workers"
  LANGUAGES CXX)

option(SLUICE_BUILD_CLI "Build the sluice program" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_BUILD_PYTHON "Build the Python extension" OFF)
option(SLUICE_INSTALL "Have install and package rules" ${PROJECT_IS_TOP_LEVEL})
option(SLUICE_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)
option(SLUICE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

if(SKBUILD)
  include(python/needs.cmake)
endif()
include(cmake/targets.cmake)
find_package(Threads REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(fmt REQUIRED)

add_subdirectory(base)
add_subdirectory(transfer)
add_subdirectory(coordinator)
add_subdirectory(worker)

include(cmake/library.cmake)

if(SLUICE_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(SLUICE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(SLUICE_INSTALL)
  include(cmake/install.cmake)
endif()
if(SLUICE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(SLUICE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
