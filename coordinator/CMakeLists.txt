add_subdirectory(core)
add_subdirectory(journal)
add_subdirectory(server)
add_subdirectory(sim)
