sluice_library(
  sluice_notices
  alibaba.cpp
  aws.cpp
  azure.cpp
  dates.cpp
  evidence.cpp
  gcp.cpp
  http.cpp
  local.cpp
  metadata.cpp
  platform.cpp
  settings.cpp
  signal.cpp
  token_service.cpp
  tracker.cpp
  watcher.cpp)
target_link_libraries(sluice_notices PRIVATE sluice_base sluice_json)

# Stands in for the platforms, in `sluice demo` and in tests.
sluice_library(sluice_notice_mocks aws_mock.cpp)
target_link_libraries(sluice_notice_mocks PUBLIC sluice_notices)
