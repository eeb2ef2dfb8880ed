sluice_test(gate_tests gate_test.cpp intake_test.cpp lifeboat_test.cpp)
target_link_libraries(gate_tests PRIVATE sluice_worker sluice_store)
