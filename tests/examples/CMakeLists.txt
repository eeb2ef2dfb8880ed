# Built as a user's program is: each sees the public headers and nothing else.
foreach(name first_fleet scheduler)
  add_executable(example_${name} ${PROJECT_SOURCE_DIR}/docs/examples/${name}.cpp)
  target_link_libraries(example_${name} PRIVATE sluice_server sluice_worker)
endforeach()

# Only the linter needs it here. scripts/test-installs builds it against the installed package.
if(TARGET Sluice::jemalloc)
  add_executable(with_jemalloc EXCLUDE_FROM_ALL with_jemalloc.cpp)
  target_link_libraries(with_jemalloc PRIVATE Sluice::jemalloc)
endif()
