sluice_library(sluice_store contents.cpp index.cpp log.cpp store.cpp)
target_link_libraries(sluice_store PUBLIC sluice_base)

add_subdirectory(jemalloc)
