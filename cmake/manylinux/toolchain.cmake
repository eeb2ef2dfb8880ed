# Builds against glibc 2.17, with the compiler and libraries that scripts/wheel takes from
# conda-forge. The variable SLUICE_TOOLCHAIN names their folder.

set(toolchain $ENV{SLUICE_TOOLCHAIN})
cmake_host_system_information(RESULT machine QUERY OS_PLATFORM)
set(triple ${machine}-conda-linux-gnu)

set(CMAKE_CXX_COMPILER ${toolchain}/bin/${triple}-g++)
set(CMAKE_CXX_FLAGS_INIT "-include \"${CMAKE_CURRENT_LIST_DIR}/glibc_compat.h\"")
# The target's libstdc++ may be that of GCC 4.8. jemalloc still loads it, so the program's own copy
# is hidden from it.
set(CMAKE_EXE_LINKER_FLAGS_INIT
    "-static-libstdc++ -Wl,--exclude-libs,libstdc++.a \"-Wl,-rpath-link,${toolchain}/lib\"")
set(CMAKE_MODULE_LINKER_FLAGS_INIT -static-libstdc++)

# No library may come from the machine that builds.
set(CMAKE_PREFIX_PATH ${toolchain})
set(CMAKE_FIND_ROOT_PATH ${toolchain} ${toolchain}/${triple}/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${toolchain}/lib/pkgconfig)
set(PKG_CONFIG_ARGN --define-prefix)

set(CMAKE_PROJECT_Sluice_INCLUDE ${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
