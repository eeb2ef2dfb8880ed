sluice_library(sluice_json json.cpp)

sluice_library(sluice_base check.cpp file.cpp format.cpp memory_limit.cpp notices.cpp out_of_memory.cpp process.cpp
               secrets.cpp settings.cpp text.cpp units.cpp)
