# Built as a user's program is: it sees the public headers and nothing else.
add_executable(example_scheduler ${PROJECT_SOURCE_DIR}/docs/examples/scheduler.cpp)
target_link_libraries(example_scheduler PRIVATE sluice_server sluice_worker)
