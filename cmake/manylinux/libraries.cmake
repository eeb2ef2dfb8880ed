# Adapts conda-forge's libraries to a wheel. It runs right after project().

# A shared library of C++ would need a recent libstdc++ from the system. Cap'n Proto has an
# archive, and fmt and spdlog are compiled from their headers.
set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
include_directories(SYSTEM ${toolchain}/include)

add_library(sluice_manylinux STATIC)
foreach(name aligned_alloc certificates fmt glibc_compat)
  target_sources(sluice_manylinux PRIVATE ${CMAKE_CURRENT_LIST_DIR}/${name}.cpp)
endforeach()
target_compile_features(sluice_manylinux PRIVATE cxx_std_20)
set_target_properties(sluice_manylinux PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_options(sluice_manylinux INTERFACE LINKER:--wrap=curl_easy_init,--wrap=curl_easy_reset)

# Every target links fmt, so the other objects come along with it.
add_library(fmt::fmt ALIAS sluice_manylinux)
add_library(spdlog::spdlog INTERFACE IMPORTED)
target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
file(TOUCH ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/fmt-config.cmake
     ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/spdlog-config.cmake)
