sluice_library(sluice_parking disk_rate.cpp disk_store.cpp folder.cpp format.cpp segment.cpp)
target_link_libraries(sluice_parking PUBLIC sluice_base PRIVATE sluice_transfer)
