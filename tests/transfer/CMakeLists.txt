sluice_test(transfer_test channel_test.cpp codec_test.cpp engine_test.cpp store_test.cpp)
target_link_libraries(transfer_test PRIVATE sluice_transfer sluice_store)

# A program of its own, because jemalloc replaces the heap of whatever links it.
if(SLUICE_BUILD_CLI)
  sluice_test(arena_test arena_test.cpp)
  target_link_libraries(arena_test PRIVATE sluice_arena)
endif()
