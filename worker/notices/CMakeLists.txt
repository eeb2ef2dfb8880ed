sluice_library(sluice_notices aws.cpp dates.cpp http.cpp platform.cpp settings.cpp signal.cpp
               tracker.cpp watcher.cpp)
target_link_libraries(sluice_notices PRIVATE sluice_base sluice_json)

# Stands in for the platforms, in `sluice demo` and in tests.
sluice_library(sluice_notice_mocks aws_mock.cpp)
target_link_libraries(sluice_notice_mocks PUBLIC sluice_notices)
