sluice_test(worker_tests agent_test.cpp gate_test.cpp own/check_store_test.cpp
            own/known_objects_test.cpp receipts_test.cpp solo_drain_test.cpp)
target_link_libraries(worker_tests PRIVATE sluice_agent sluice_worker sluice_store)
