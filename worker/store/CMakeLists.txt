sluice_library(sluice_store store.cpp)
target_link_libraries(sluice_store PUBLIC sluice_base)
