sluice_test(journal_test journal_test.cpp records_test.cpp)
target_link_libraries(journal_test PRIVATE sluice_server)
target_compile_definitions(journal_test PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}")
