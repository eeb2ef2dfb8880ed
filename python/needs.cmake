# Included by pip's build, to name all that is missing at once instead of one piece at each try.
# The package is of use without the program, so what only the program needs may be missing.

# sluice_missing(result LIBRARY=PACKAGE...) lists the packages of the libraries that were not found.
function(sluice_missing result)
  set(missing "")
  foreach(need IN LISTS ARGN)
    string(REPLACE "=" ";" need ${need})
    list(POP_FRONT need library package)
    if(NOT ${library}_FOUND)
      string(APPEND missing " ${package}")
    endif()
  endforeach()
  set(${result} "${missing}" PARENT_SCOPE)
endfunction()

block(PROPAGATE SLUICE_BUILD_CLI)
  find_package(Boost 1.81 CONFIG QUIET)
  find_package(CLI11 CONFIG QUIET)
  find_package(CURL 7.87 QUIET)
  find_package(fmt QUIET)
  find_package(OpenSSL 3 QUIET)
  find_package(PkgConfig QUIET)
  find_package(spdlog CONFIG QUIET)
  find_package(tomlplusplus CONFIG QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(Capnp QUIET capnp>=0.9)
    pkg_check_modules(Jemalloc QUIET jemalloc>=5)
    pkg_check_modules(XxHash QUIET libxxhash>=0.8)
    pkg_check_modules(Lz4 QUIET liblz4)
  endif()
  find_program(CapnpTool_FOUND capnp NO_CACHE)

  sluice_missing(
    for_package Boost=libboost1.81-dev fmt=libfmt-dev OpenSSL=libssl-dev PkgConfig=pkg-config
    Capnp=libcapnp-dev CapnpTool=capnproto XxHash=libxxhash-dev Lz4=liblz4-dev CURL=libcurl4-openssl-dev)
  sluice_missing(for_program CLI11=libcli11-dev Jemalloc=libjemalloc-dev spdlog=libspdlog-dev
                 tomlplusplus=libtomlplusplus-dev)

  if(for_package)
    message(FATAL_ERROR "Building Sluice needs more system packages. On Debian 12:\n"
                        "  apt-get install${for_package}${for_program}\n"
                        "A wheel from scripts/wheel needs none.")
  elseif(for_program)
    message(WARNING "The sluice program is left out. To have it, on Debian 12:\n"
                    "  apt-get install${for_program}")
    set(SLUICE_BUILD_CLI OFF)
  endif()
endblock()
