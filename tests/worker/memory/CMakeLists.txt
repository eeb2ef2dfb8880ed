sluice_test(store_test compaction_test.cpp store_test.cpp)
target_link_libraries(store_test PRIVATE sluice_store)

# A program of its own, because jemalloc replaces the heap of whatever links it.
if(SLUICE_BUILD_CLI)
  sluice_test(jemalloc_test jemalloc_test.cpp)
  target_link_libraries(jemalloc_test PRIVATE sluice_arena)
endif()
