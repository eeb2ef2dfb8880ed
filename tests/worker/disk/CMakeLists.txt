sluice_test(parking_tests disk_rate_test.cpp disk_store_test.cpp)
target_link_libraries(parking_tests PRIVATE sluice_parking)
target_compile_definitions(parking_tests PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}")
