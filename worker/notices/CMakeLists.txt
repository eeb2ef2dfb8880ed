sluice_library(
  sluice_notices
  dates.cpp
  http.cpp
  platform.cpp
  settings.cpp
  sources/alibaba.cpp
  sources/aws.cpp
  sources/azure.cpp
  sources/gcp.cpp
  sources/local.cpp
  sources/metadata.cpp
  sources/signal.cpp
  sources/token_service.cpp
  system_info.cpp
  tracker.cpp
  watcher.cpp)
target_link_libraries(sluice_notices PRIVATE sluice_base sluice_json)

# Stands in for the platforms, in `sluice demo` and in tests.
sluice_library(sluice_notice_mocks sources/aws_mock.cpp)
target_link_libraries(sluice_notice_mocks PUBLIC sluice_notices)
