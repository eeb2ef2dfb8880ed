sluice_library(ledger_world cloud.cpp world.cpp)
target_link_libraries(ledger_world PUBLIC sluice_sim)

sluice_test(ledger_test cases_test.cpp chaos_test.cpp machine_ids_test.cpp rules_test.cpp)
target_link_libraries(ledger_test PRIVATE ledger_world)

sluice_test(providers_test providers_test.cpp)
target_link_libraries(providers_test PRIVATE sluice_providers)
