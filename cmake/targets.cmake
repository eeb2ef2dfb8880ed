# The settings that all of Sluice's own targets share.

# Most of a file's compile time goes to the same few headers, so files are compiled in batches.
# Names in unnamed namespaces must therefore differ within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()

function(sluice_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(
    ${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR})
  # Designated initialisers leave out fields on purpose. GCC 12 reports overlaps that are not
  # there in std::string (GCC bug 105329), and takes the files of a batch for headers.
  target_compile_options(
    ${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                      -Wno-missing-field-initializers
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-subobject-linkage>"
                      $<$<BOOL:${SLUICE_WERROR}>:-Werror>)
  target_link_libraries(${target} PRIVATE Boost::headers fmt::fmt Threads::Threads)
endfunction()

function(sluice_library target)
  add_library(${target} STATIC ${ARGN})
  sluice_configure(${target})
endfunction()

function(sluice_executable target)
  add_executable(${target} ${ARGN})
  sluice_configure(${target})
endfunction()

function(sluice_test target)
  sluice_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE GTest::gmock GTest::gtest_main)
  # Test bodies take several times longer to optimise than to run.
  target_compile_options(${target} PRIVATE -O0)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST)
endfunction()
