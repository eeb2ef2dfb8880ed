#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bucket.h"
#include "base/vocabulary.h"
#include "worker/store/bucket/credentials.h"
#include "worker/store/bucket/http.h"

namespace sluice::bucket {

// What a process needs to use a bucket.
struct Access {
  BucketAddress address;
  CredentialSource credentials;
  std::string ca_bundle;
};

// Takes the certificates from AWS_CA_BUNDLE. Throws as `find_credentials` does.
[[nodiscard]] Access find_access(BucketAddress address, const std::string& credentials_command,
                                 const Logger& log);

// The requests of S3 that Sluice uses, with names that are relative to the prefix. Thread-safe.
//
// Calls block, and retry throttling, time-outs and broken connections for a bounded time. They
// throw Errc::unreachable after that, Errc::not_found for a name that does not exist, Errc::refused
// for a wrong bucket, credentials or permission, Errc::protocol for any other refusal, and
// Errc::cancelled when they are stopped.
class S3 {
 public:
  struct Document {
    std::string text;
    std::string etag;
  };

  // A multipart upload that is neither complete nor aborted.
  struct Upload {
    std::string name;
    std::string id;
  };

  explicit S3(Access access);

  [[nodiscard]] const BucketAddress& address() const { return access_.address; }

  void put(const std::string& name, transfer::Buffers body, const Control& control);
  // Writes only over the document's ETag, or if that is empty, only if the name is free. Returns
  // whether the condition held. An earlier attempt of the same call may have made it fail.
  [[nodiscard]] bool put_if(const std::string& name, const Document& document,
                            const Control& control);
  // For a small object. Returns nothing if it does not exist.
  [[nodiscard]] std::optional<Document> get(const std::string& name, const Control& control);
  // Fills the buffers from `offset` on. Throws Errc::corrupt if the object ends before they do.
  void read(const std::string& name, std::uint64_t offset, transfer::Buffers into,
            const Control& control);
  void remove(const std::string& name, const Control& control);
  // The ETags of the objects whose names begin with `start`, by their names.
  [[nodiscard]] std::map<std::string, std::string> list(const std::string& start,
                                                        const Control& control);

  [[nodiscard]] Upload begin_upload(const std::string& name, const Control& control);
  // Parts count from 0. Returns the part's ETag.
  [[nodiscard]] std::string put_part(const Upload& upload, std::size_t part, transfer::Buffers body,
                                     const Control& control);
  void complete_upload(const Upload& upload, const std::vector<std::string>& etags,
                       const Control& control);
  void abort_upload(const Upload& upload, const Control& control);
  // It takes a whole name, because MinIO lists no uploads by prefix.
  void abort_uploads(const std::string& name, const Control& control);

 private:
  using Query = std::map<std::string, std::string>;

  [[nodiscard]] std::string url_of(const std::optional<std::string>& name,
                                   const Query& query = {}) const;
  // `action` is the permission that the request needs.
  HttpResponse call(std::string_view action, HttpRequest request, const Control& control);
  [[noreturn]] void fail(std::string_view action, const HttpResponse& response) const;

  Access access_;
  std::string prefix_;
  std::string base_url_;
  HttpClient http_;
  std::atomic<TimePoint> succeeded_at_{kLongAgo};
};

[[nodiscard]] inline transfer::Buffers buffers_of(std::string_view text) {
  return {transfer::to_buffer(std::span(text))};
}

}  // namespace sluice::bucket
