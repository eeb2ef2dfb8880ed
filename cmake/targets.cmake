# The settings that all of Sluice's own targets share.

function(sluice_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(
    ${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR})
  # Designated initialisers leave out fields on purpose. GCC 12 reports overlaps that are not
  # there in std::string (GCC bug 105329).
  target_compile_options(
    ${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                      -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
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
