sluice_test(transcript_test player.cpp transcript_test.cpp)
target_link_libraries(transcript_test PRIVATE sluice_core)
target_compile_definitions(transcript_test PRIVATE TRANSCRIPTS="${CMAKE_CURRENT_SOURCE_DIR}")
