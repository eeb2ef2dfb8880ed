include(${PROJECT_SOURCE_DIR}/cmake/capnp.cmake)

sluice_library(sluice_transfer frame.cpp)
sluice_capnp(sluice_transfer wire.capnp)
target_link_libraries(sluice_transfer PUBLIC sluice_base)

add_subdirectory(control)
