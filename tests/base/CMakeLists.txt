sluice_test(base_test units_test.cpp)
target_link_libraries(base_test PRIVATE sluice_base)
