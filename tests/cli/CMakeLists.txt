sluice_test(cli_test files_test.cpp progress_test.cpp render_test.cpp settings_test.cpp)
target_link_libraries(cli_test PRIVATE sluice_cli_parts)
