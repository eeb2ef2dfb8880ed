# The extension module, sluice._native. It must not link jemalloc, which dlopen cannot load.

if(NOT SKBUILD AND NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind uses the stable ABI only if pip asked for it, which it does from Python 3.12 on.
nanobind_add_module(sluice_python STABLE_ABI NB_SUPPRESS_WARNINGS)
add_subdirectory(binding)
sluice_configure(sluice_python)
target_link_libraries(sluice_python PRIVATE sluice_server sluice_bucket sluice_notices sluice_parking sluice_worker)
# Another module in the process may have its own Boost, fmt or libstdc++.
target_link_options(sluice_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(
  sluice_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY
                                               ${PROJECT_BINARY_DIR}/python/sluice)

if(SKBUILD)
  install(TARGETS sluice_python LIBRARY DESTINATION sluice COMPONENT python)
  if(SLUICE_BUILD_CLI)
    install(TARGETS sluice_cli RUNTIME DESTINATION sluice/bin COMPONENT python)
  endif()
endif()
