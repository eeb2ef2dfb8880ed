#include "worker/store/bucket/http.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <curl/curl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/check.h"
#include "base/format.h"

namespace sluice::bucket {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kCurlBufferBytes = 256L << 10U;
constexpr std::size_t kLargestBody = std::size_t{16} << 20U;
constexpr long kPartialContent = 206;

// Calls `copy(memory, bytes done, bytes now)` for the first `size` bytes of the buffers, and drops
// them. Returns how many there were.
std::size_t advance(std::span<iovec>& buffers, std::size_t size, const auto& copy) {
  std::size_t done = 0;
  while (done < size && !buffers.empty()) {
    iovec& next = buffers.front();
    const std::size_t bytes = std::min(size - done, next.iov_len);
    if (next.iov_base != nullptr) {
      copy(next.iov_base, done, bytes);
      next.iov_base = static_cast<char*>(next.iov_base) + bytes;
    }
    done += bytes;
    next.iov_len -= bytes;
    if (next.iov_len == 0) buffers = buffers.subspan(1);
  }
  return done;
}

// The state of one attempt, which libcurl's callbacks share.
struct Attempt {
  CURL* curl;
  const HttpRequest& request;
  const Control& control;
  Duration patience;
  transfer::Buffers body = request.body;
  std::span<iovec> unsent = body;
  transfer::Buffers destination = request.destination;
  std::span<iovec> unfilled = destination;
  curl_off_t moved = 0;
  Clock::time_point moved_at = Clock::now();
  HttpResponse response;

  static std::size_t read(char* into, std::size_t /*one*/, std::size_t size, Attempt* self) {
    return advance(self->unsent, size, [&](void* from, std::size_t at, std::size_t bytes) {
      std::memcpy(into + at, from, bytes);
    });
  }

  // libcurl starts again by itself if the store has closed an idle connection.
  static int rewind(Attempt* self, curl_off_t offset, int /*origin*/) {
    self->unsent = self->body = self->request.body;
    return offset == 0 ? CURL_SEEKFUNC_OK : CURL_SEEKFUNC_FAIL;
  }

  static std::size_t write(char* from, std::size_t /*one*/, std::size_t size, Attempt* self) {
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != kPartialContent) {
      return self->response.body.append(from, size).size() <= kLargestBody ? size : 0;
    }
    return advance(self->unfilled, size, [&](void* into, std::size_t at, std::size_t bytes) {
      std::memcpy(into, from + at, bytes);
    });
  }

  static int progress(Attempt* self, curl_off_t /*to_receive*/, curl_off_t received,
                      curl_off_t /*to_send*/, curl_off_t sent) {
    if (std::exchange(self->moved, received + sent) != received + sent) {
      self->moved_at = Clock::now();
      if (self->control.on_progress) self->control.on_progress();
    }
    const bool has_stalled = Clock::now() - self->moved_at > self->patience;
    return has_stalled || self->control.stop.stop_requested() ? 1 : 0;
  }

  [[nodiscard]] std::string header(const char* name) const {
    curl_header* found = nullptr;
    const bool exists = curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK;
    return exists ? found->value : "";
  }
};

void set_callbacks(CURL* curl, Attempt& attempt) {
  curl_easy_setopt(curl, CURLOPT_READFUNCTION, &Attempt::read);
  curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, &Attempt::rewind);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Attempt::write);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &Attempt::progress);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  for (const CURLoption data :
       {CURLOPT_READDATA, CURLOPT_SEEKDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(curl, data, &attempt);
  }
}

void set_transport(CURL* curl, const std::string& ca_bundle) {
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  // HTTP/2 gains nothing with one request on each connection, and its flow control costs rate.
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kCurlBufferBytes);
  curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, kCurlBufferBytes);
  // libcurl 7.88 would sign an "Expect" header that it is told to leave out, so it is only told not
  // to wait for the answer.
  curl_easy_setopt(curl, CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
  if (!ca_bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, ca_bundle.c_str());
}

bool is_lasting(CURLcode code) {
  return code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE ||
         code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL;
}

}  // namespace

std::string escape(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  SLUICE_CHECK(escaped != nullptr);
  return escaped.get();
}

// TLS guards the body by itself. Without it, the store checks the body against this hash, so that
// it acknowledges no damaged upload.
std::string payload_hash(const HttpRequest& request) {
  if (request.url.starts_with("https://") && !request.body.empty()) return "UNSIGNED-PAYLOAD";
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  SLUICE_CHECK(context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1);
  for (const iovec& part : request.body)
    EVP_DigestUpdate(context.get(), part.iov_base, part.iov_len);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SLUICE_CHECK(EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) == 1);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

HttpClient::HttpClient(const std::string& region, std::string ca_bundle)
    : signing_(fmt::format("aws:amz:{}:s3", region)), ca_bundle_(std::move(ca_bundle)) {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  SLUICE_CHECK(initialised == CURLE_OK);
}

HttpClient::Handle HttpClient::take_handle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  SLUICE_CHECK(handle != nullptr);
  return handle;
}

HttpResponse HttpClient::perform(const HttpRequest& request, const Credentials& credentials,
                                 const Control& control, Duration patience) {
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
  const auto add_header = [&](const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  };
  std::ranges::for_each(request.headers, add_header);
  if (!credentials.session_token.empty()) {
    add_header("x-amz-security-token: " + credentials.session_token);
  }

  Handle handle = take_handle();
  CURL* const curl = handle.get();
  Attempt attempt{curl, request, control, patience};
  std::array<char, CURL_ERROR_SIZE> failure{};
  set_transport(curl, ca_bundle_);
  set_callbacks(curl, attempt);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, failure.data());
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing_.c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, credentials.key_id.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, credentials.secret.c_str());
  if (request.method == "PUT" || request.method == "POST") {
    curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE,
                     static_cast<curl_off_t>(transfer::total_size(request.body)));
  }

  const CURLcode code = curl_easy_perform(curl);
  HttpResponse& response = attempt.response;
  if (code == CURLE_OK) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    response.filled_destination = transfer::total_size(attempt.unfilled) == 0;
    response.etag = attempt.header("etag");
    response.bucket_region = attempt.header("x-amz-bucket-region");
  } else if (code == CURLE_ABORTED_BY_CALLBACK) {
    response.failure = "nothing moved for " + format_duration(patience);
  } else {
    response.failure = failure.front() != 0 ? failure.data() : curl_easy_strerror(code);
    response.failure_is_lasting = is_lasting(code);
  }
  curl_easy_reset(curl);
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(handle));
  return std::move(response);
}

}  // namespace sluice::bucket
