sluice_test(gate_tests gate_test.cpp receipts_test.cpp solo_drain_test.cpp)
target_link_libraries(gate_tests PRIVATE sluice_worker sluice_store)
