sluice_test(base_test memory_limit_test.cpp units_test.cpp)
target_link_libraries(base_test PRIVATE sluice_base)
