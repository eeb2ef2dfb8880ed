sluice_test(bucket_tests address_test.cpp format_test.cpp index_test.cpp)
target_link_libraries(bucket_tests PRIVATE sluice_bucket)
target_compile_definitions(bucket_tests PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}")
