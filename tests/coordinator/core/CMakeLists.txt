sluice_test(core_test bucket_test.cpp cases_test.cpp copies_test.cpp drain_test.cpp early_copy_test.cpp
            engines_test.cpp forecast_test.cpp long_link_test.cpp loss_bounds_test.cpp path_meter_test.cpp
            protect_test.cpp rules_test.cpp waves_test.cpp)
target_link_libraries(core_test PRIVATE sluice_sim)

sluice_executable(chaos chaos.cpp)
target_link_libraries(chaos PRIVATE sluice_sim)
add_test(NAME Chaos.FiveThousandSeeds COMMAND chaos 5000)
add_test(NAME Chaos.ALostSendAheadOfEmptyObjectsIsGivenUp COMMAND chaos 1 380820)
add_test(NAME Chaos.CopyingGoesOnAfterTheLastDrain COMMAND chaos 1 13382)
add_test(NAME Chaos.RoomThatADrainGivesUpTakesSpareCopies COMMAND chaos 1 27605)
add_test(NAME Chaos.ALeaverDoesNotAwaitSpareCopiesThatHaveNoPlace COMMAND chaos 1 38921)

if(SLUICE_BUILD_BENCHMARKS)
  sluice_test(bound_test bound_test.cpp)
  target_link_libraries(bound_test PRIVATE sluice_waves)
endif()
