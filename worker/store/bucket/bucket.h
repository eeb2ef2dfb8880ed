#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "worker/store/bucket/operation.h"
#include "worker/store/bucket/s3.h"
#include "worker/store/bucket/upload.h"

namespace sluice::bucket {

// One process's connections to one folder of a prefix. Its destructor aborts all operations, and
// waits for their ends.
struct Bucket {
  Bucket(Access access, std::string_view folder_name)
      : folder(folder_name), s3(std::move(access)) {}

  std::string folder;
  S3 s3;
  Uploader uploader{s3, pool, folder};
  // It comes last, because its jobs use the rest.
  RequestPool pool;
};

}  // namespace sluice::bucket
