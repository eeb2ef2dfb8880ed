# Sluice::sluice, what an embedding program links: one archive of all the parts, and the public
# headers alone.

find_package(OpenSSL 3 REQUIRED)

add_library(sluice STATIC)
add_library(Sluice::sluice ALIAS sluice)
foreach(part base json transfer control core journal monitor providers server notices parking store worker)
  target_sources(sluice PRIVATE $<TARGET_OBJECTS:sluice_${part}>)
endforeach()
set_target_properties(sluice PROPERTIES LINKER_LANGUAGE CXX)
target_compile_features(sluice PUBLIC cxx_std_20)
target_include_directories(sluice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(sluice PRIVATE fmt::fmt OpenSSL::SSL Threads::Threads PkgConfig::SLUICE_CAPNP
                                     PkgConfig::SLUICE_LZ4 PkgConfig::SLUICE_XXHASH)
