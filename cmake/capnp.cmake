# sluice_capnp(target schema) compiles a Cap'n Proto schema into the target. The schema
# `dir/name.capnp` is then included as "dir/name.capnp.h", by its path from the project's root.

include_guard(GLOBAL)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SLUICE_CAPNP REQUIRED IMPORTED_TARGET GLOBAL capnp>=0.9)
find_program(SLUICE_CAPNP_TOOL capnp REQUIRED)
find_program(SLUICE_CAPNP_CXX_PLUGIN capnpc-c++ REQUIRED)

function(sluice_capnp target schema)
  cmake_path(ABSOLUTE_PATH schema NORMALIZE)
  cmake_path(RELATIVE_PATH schema BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${out}/${name}.h ${out}/${name}.c++
    COMMAND ${SLUICE_CAPNP_TOOL} compile --output=${SLUICE_CAPNP_CXX_PLUGIN}:${out}
            --src-prefix=${PROJECT_SOURCE_DIR} ${schema}
    DEPENDS ${schema}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMENT "Compiling ${name}"
    VERBATIM)
  target_sources(${target} PRIVATE ${out}/${name}.h ${out}/${name}.c++)
  set_source_files_properties(${out}/${name}.c++ PROPERTIES COMPILE_OPTIONS -w)
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${target} PUBLIC PkgConfig::SLUICE_CAPNP)
  target_compile_options(
    ${target}
    PUBLIC "$<BUILD_INTERFACE:SHELL:-include \"${PROJECT_SOURCE_DIR}/transfer/capnp_compat.h\">")
endfunction()
