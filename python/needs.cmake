# Included by pip's build, to name all that is missing at once instead of one piece at each try.

block()
  set(missing)
  find_package(Boost 1.81 CONFIG QUIET)
  find_package(CURL 7.87 QUIET)
  find_package(fmt QUIET)
  find_package(OpenSSL 3 QUIET)
  find_package(PkgConfig QUIET)
  if(PkgConfig_FOUND)
    pkg_check_modules(Capnp QUIET capnp>=0.9)
    pkg_check_modules(XxHash QUIET libxxhash>=0.8)
    pkg_check_modules(Lz4 QUIET liblz4)
  endif()
  find_program(CapnpTool_FOUND capnp NO_CACHE)

  foreach(need IN ITEMS Boost=libboost1.81-dev fmt=libfmt-dev OpenSSL=libssl-dev
                        PkgConfig=pkg-config Capnp=libcapnp-dev CapnpTool=capnproto
                        XxHash=libxxhash-dev Lz4=liblz4-dev CURL=libcurl4-openssl-dev)
    string(REPLACE "=" ";" need ${need})
    list(POP_FRONT need library package)
    if(NOT ${library}_FOUND)
      string(APPEND missing " ${package}")
    endif()
  endforeach()

  if(missing)
    message(FATAL_ERROR "Building Sluice needs more system packages. On Debian 12:\n"
                        "  apt-get install${missing}\n"
                        "A wheel from scripts/wheel needs none.")
  endif()
endblock()
