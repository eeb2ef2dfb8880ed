# Built as a user's program is: it sees the public headers and nothing else.
add_executable(example_scheduler ${PROJECT_SOURCE_DIR}/docs/examples/scheduler.cpp)
target_link_libraries(example_scheduler PRIVATE sluice_server sluice_worker)

# Only the linter needs it here. scripts/test-installs builds it against the installed package.
if(TARGET Sluice::jemalloc)
  add_executable(with_jemalloc EXCLUDE_FROM_ALL with_jemalloc.cpp)
  target_link_libraries(with_jemalloc PRIVATE Sluice::jemalloc)
endif()
