sluice_library(sluice_base check.cpp format.cpp)
