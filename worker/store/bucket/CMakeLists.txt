find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

sluice_library(
  sluice_bucket
  address.cpp
  catalog.cpp
  check.cpp
  credentials.cpp
  download.cpp
  format.cpp
  http.cpp
  index.cpp
  lease.cpp
  operation.cpp
  probe.cpp
  purge.cpp
  read_ahead.cpp
  reader.cpp
  s3.cpp
  upload.cpp)
target_link_libraries(
  sluice_bucket
  PUBLIC sluice_base
  PRIVATE sluice_json sluice_notices sluice_transfer CURL::libcurl OpenSSL::Crypto PkgConfig::SLUICE_XXHASH)
