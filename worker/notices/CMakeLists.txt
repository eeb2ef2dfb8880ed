find_package(CURL 7.87 REQUIRED)

sluice_library(
  sluice_notices
  dates.cpp
  feed.cpp
  http.cpp
  identity.cpp
  platform.cpp
  reading.cpp
  settings.cpp
  signals.cpp
  sources/alibaba.cpp
  sources/aws.cpp
  sources/azure.cpp
  sources/gcp.cpp
  sources/kubernetes/api.cpp
  sources/kubernetes/node.cpp
  sources/kubernetes/pod.cpp
  sources/kubernetes/sources.cpp
  sources/local.cpp
  sources/metadata.cpp
  sources/signal.cpp
  sources/slurm.cpp
  sources/token_service.cpp
  system_info.cpp
  tracker.cpp
  watcher.cpp)
target_link_libraries(sluice_notices PRIVATE sluice_base sluice_json CURL::libcurl)

# Stands in for the platforms, in `sluice demo` and in tests.
sluice_library(sluice_notice_mocks sources/aws_mock.cpp)
target_link_libraries(sluice_notice_mocks PUBLIC sluice_notices)
