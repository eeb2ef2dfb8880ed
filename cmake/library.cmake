# Sluice::sluice, what an embedding program links: one archive of all the parts, and the public
# headers alone.

find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

# The target is not named `sluice`, because Ninja takes that name for the program's file.
add_library(sluice_archive STATIC)
add_library(sluice ALIAS sluice_archive)
add_library(Sluice::sluice ALIAS sluice_archive)
foreach(part base json transfer control core journal monitor providers server notices bucket parking store agent worker)
  target_sources(sluice_archive PRIVATE $<TARGET_OBJECTS:sluice_${part}>)
endforeach()
set_target_properties(sluice_archive PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME sluice EXPORT_NAME sluice)
target_compile_features(sluice_archive PUBLIC cxx_std_20)
target_include_directories(sluice_archive PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(sluice_archive PRIVATE fmt::fmt CURL::libcurl OpenSSL::SSL Threads::Threads PkgConfig::SLUICE_CAPNP
                                             PkgConfig::SLUICE_LZ4 PkgConfig::SLUICE_XXHASH)

# Sluice::jemalloc adds make_jemalloc_allocator. It exists only where jemalloc does.
if(TARGET sluice_arena)
  add_library(sluice_jemalloc STATIC $<TARGET_OBJECTS:sluice_arena>)
  add_library(Sluice::jemalloc ALIAS sluice_jemalloc)
  set_target_properties(sluice_jemalloc PROPERTIES LINKER_LANGUAGE CXX EXPORT_NAME jemalloc)
  target_link_libraries(sluice_jemalloc PUBLIC sluice_archive PRIVATE fmt::fmt PkgConfig::SLUICE_JEMALLOC)
endif()
