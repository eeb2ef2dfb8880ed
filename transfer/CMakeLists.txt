include(${PROJECT_SOURCE_DIR}/cmake/capnp.cmake)
include(CheckCXXSymbolExists)
find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(SLUICE_XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)
pkg_check_modules(SLUICE_LZ4 REQUIRED IMPORTED_TARGET GLOBAL liblz4)

sluice_library(
  sluice_transfer
  data/codec_choice.cpp
  data/data_client.cpp
  data/engine.cpp
  data/incoming_batch.cpp
  data/lz4.cpp
  data/messages.cpp
  data/probe.cpp
  data/receiver.cpp
  data/send_queue.cpp
  data/sender.cpp
  data/stream_io.cpp
  net/async.cpp
  net/blocking_io.cpp
  net/buffers.cpp
  net/channel.cpp
  net/ciphertext.cpp
  net/connection.cpp
  net/frame.cpp
  net/hello.cpp
  net/network.cpp
  net/proof.cpp
  net/tls.cpp)
sluice_capnp(sluice_transfer wire.capnp)
target_link_libraries(
  sluice_transfer
  PUBLIC sluice_base
  PRIVATE OpenSSL::SSL PkgConfig::SLUICE_LZ4 PkgConfig::SLUICE_XXHASH)

block()
  set(CMAKE_REQUIRED_LIBRARIES PkgConfig::SLUICE_XXHASH)
  check_cxx_symbol_exists(XXH3_64bits_dispatch xxh_x86dispatch.h SLUICE_XXH_DISPATCH)
endblock()
if(SLUICE_XXH_DISPATCH)
  set_source_files_properties(net/buffers.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_XXH_DISPATCH)
endif()

add_subdirectory(rpc)
