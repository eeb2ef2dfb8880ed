sluice_library(sluice_providers command.cpp local.cpp provider.cpp runner.cpp)
target_link_libraries(sluice_providers PUBLIC sluice_base)
