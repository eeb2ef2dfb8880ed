sluice_test(server_unit_tests bucket_test.cpp codec_test.cpp directory_test.cpp losses_test.cpp
            own_stores_test.cpp pages_test.cpp server_host.cpp server_test.cpp status_json_test.cpp)
target_link_libraries(server_unit_tests PRIVATE sluice_server sluice_json)

sluice_test(server_tests client_test.cpp drain_test.cpp fleet.cpp objects_test.cpp protocol_test.cpp
            recovery_test.cpp tasks_test.cpp)
target_link_libraries(server_tests PRIVATE sluice_server sluice_worker)

sluice_test(embedding_tests fleet.cpp own_store_test.cpp worker_side_test.cpp)
target_link_libraries(embedding_tests PRIVATE sluice_server sluice_worker)

# For the fault suite.
add_library(false_clock MODULE false_clock.cpp)
sluice_configure(false_clock)
set_target_properties(false_clock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
