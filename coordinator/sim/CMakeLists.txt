sluice_library(sluice_sim directory.cpp network.cpp simulate.cpp wires.cpp world.cpp)
target_link_libraries(sluice_sim PUBLIC sluice_core)
