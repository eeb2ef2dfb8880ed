add_subdirectory(notices)
