#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "transfer/net/buffers.h"
#include "worker/store/bucket/credentials.h"

// Single attempts at signed HTTP requests. libcurl does the HTTP, the TLS and the signing.
namespace sluice::bucket {

// Lets the caller follow a request and end it.
struct Control {
  std::stop_token stop;
  // Called when bytes have moved, and at each retry.
  std::function<void()> on_progress;
};

struct HttpRequest {
  std::string method = "GET";
  // With its path escaped, and its query escaped and sorted, as libcurl before 8.3 needs.
  std::string url;
  std::vector<std::string> headers;
  transfer::Buffers body;
  // Where the body of a 206 goes. Bytes for a buffer without memory are skipped.
  transfer::Buffers destination;
};

struct HttpResponse {
  // 0 if no whole response came. `failure` then says why.
  long status = 0;
  std::string failure;
  // Another attempt would fail in the same way, as with a wrong certificate.
  bool failure_is_lasting = false;
  // Whatever has not gone to the destination.
  std::string body;
  // The destination has got exactly as many bytes as it has room for.
  bool filled_destination = false;
  std::string etag;
  std::string bucket_region;
};

// Escapes all but letters, digits and "-._~".
[[nodiscard]] std::string escape(std::string_view text);

// The value of x-amz-content-sha256 for this request.
[[nodiscard]] std::string payload_hash(const HttpRequest& request);

// Keeps a connection for each request that has run at the same time as others. Thread-safe.
class HttpClient {
 public:
  // An empty `ca_bundle` stands for libcurl's own.
  HttpClient(const std::string& region, std::string ca_bundle);

  // Blocks. It gives up when no byte has moved for `patience`.
  [[nodiscard]] HttpResponse perform(const HttpRequest& request, const Credentials& credentials,
                                     const Control& control, Duration patience);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;

  [[nodiscard]] Handle take_handle();

  std::string signing_;
  std::string ca_bundle_;
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace sluice::bucket
