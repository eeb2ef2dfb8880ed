sluice_test(
  notices_test
  clouds_test.cpp
  feed_test.cpp
  kubernetes_api_test.cpp
  kubernetes_test.cpp
  platform_test.cpp
  settings_test.cpp
  slurm_test.cpp
  tracker_test.cpp
  watcher_test.cpp)
target_link_libraries(notices_test PRIVATE sluice_notice_mocks)
