#include "worker/store/bucket/s3.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <random>
#include <sstream>

#include <boost/algorithm/string/replace.hpp>
#include <boost/property_tree/xml_parser.hpp>
#include <fmt/format.h>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"
#include "worker/store/bucket/address.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;
using Xml = boost::property_tree::ptree;

// A request is retried while others succeed, since the store then only throttles. A store that is
// down is given up soon, so that the coordinator can still send the data elsewhere.
constexpr Duration kGiveUpWithoutSuccess = 2s;
constexpr int kMostAttempts = 30;
constexpr Duration kFirstRetryPause = 20ms;
constexpr Duration kLongestRetryPause = 400ms;
constexpr Duration kStallTimeout = 5s;

constexpr std::array kCredentialErrors{"InvalidAccessKeyId", "SignatureDoesNotMatch",
                                       "ExpiredToken", "InvalidToken", "InvalidTokenId"};

// Returns the content of the root element, which is empty if the body has no such element.
Xml parse_xml(const std::string& body, const std::string& root) {
  std::istringstream stream(body);
  Xml document;
  try {
    boost::property_tree::read_xml(stream, document);
  } catch (const boost::property_tree::xml_parser_error&) {
    return {};  // A proxy may answer with any text.
  }
  return document.get_child(root, {});
}

Xml expect_xml(const HttpResponse& response, const std::string& root) {
  Xml content = parse_xml(response.body, root);
  if (content.empty()) throw Error(Errc::protocol, "the endpoint does not answer as S3 does");
  return content;
}

std::string error_code_of(const HttpResponse& response) {
  return parse_xml(response.body, "Error").get("Code", "");
}

// S3 reports a failure to complete an upload in the body of a 200.
bool has_succeeded(const HttpRequest& request, const HttpResponse& response) {
  return response.status / 100 == 2 &&
         (request.method != "POST" || error_code_of(response).empty());
}

bool has_failed_condition(const HttpResponse& response) {
  return response.status == 412 || error_code_of(response) == "ConditionalRequestConflict";
}

bool may_pass(const HttpResponse& response) {
  const long status = response.status;
  if (status == 0) return !response.failure_is_lasting;
  const std::string code = error_code_of(response);
  return (status >= 500 && status != 501) || status == 200 || status == 408 || status == 429 ||
         code == "RequestTimeout" || code == "IncompleteBody" ||
         code == "XAmzContentSHA256Mismatch";
}

// The pause is random, so that the requests of a wave do not all come back together.
void pause_before_retry(int attempt, const std::stop_token& stop) {
  const Duration most =
      std::min(kFirstRetryPause * (1 << std::min(attempt, 8)), kLongestRetryPause);
  std::random_device dice;
  const Duration pause{std::uniform_int_distribution(most.count() / 4, most.count())(dice)};
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
}

// Returns whether what `call` asks for exists.
bool finds(const auto& call) {
  try {
    call();
    return true;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    return false;
  }
}

}  // namespace

Access find_access(BucketAddress address, const std::string& credentials_command,
                   const Logger& log) {
  return {std::move(address), find_credentials(credentials_command, log),
          variable("AWS_CA_BUNDLE")};
}

S3::S3(Access access)
    : access_(std::move(access)),
      prefix_(prefix_of(access_.address)),
      base_url_(base_url_of(access_.address)),
      http_(access_.address.region, access_.ca_bundle) {}

void S3::put(const std::string& name, transfer::Buffers body, const Control& control) {
  call("PutObject", {.method = "PUT", .url = url_of(name), .body = std::move(body)}, control);
}

bool S3::put_if(const std::string& name, const Document& document, const Control& control) {
  const HttpRequest request{
      "PUT",
      url_of(name),
      {document.etag.empty() ? "If-None-Match: *" : "If-Match: " + document.etag},
      buffers_of(document.text)};
  HttpResponse response;
  const bool exists = finds([&] { response = call("PutObject", request, control); });
  return exists && !has_failed_condition(response);
}

std::optional<S3::Document> S3::get(const std::string& name, const Control& control) {
  HttpResponse response;
  if (!finds([&] { response = call("GetObject", {.url = url_of(name)}, control); })) return {};
  return Document{std::move(response.body), std::move(response.etag)};
}

void S3::read(const std::string& name, std::uint64_t offset, transfer::Buffers into,
              const Control& control) {
  const std::size_t size = transfer::total_size(into);
  if (size == 0) return;
  const std::string range = fmt::format("Range: bytes={}-{}", offset, offset + size - 1);
  const HttpResponse response =
      call("GetObject", {.url = url_of(name), .headers = {range}, .destination = std::move(into)},
           control);
  if (response.status != 206) throw Error(Errc::protocol, "the store does not read by range");
  if (!response.filled_destination) throw Error(Errc::corrupt, name + " is cut short");
}

void S3::remove(const std::string& name, const Control& control) {
  finds([&] { call("DeleteObject", {.method = "DELETE", .url = url_of(name)}, control); });
}

std::map<std::string, std::string> S3::list(const std::string& start, const Control& control) {
  std::map<std::string, std::string> found;
  for (Query query{{"list-type", "2"}, {"prefix", prefix_ + start}};;) {
    const Xml page =
        expect_xml(call("ListBucket", {.url = url_of({}, query)}, control), "ListBucketResult");
    for (const auto& [element, content] : page) {
      const std::string key = element == "Contents" ? content.get("Key", "") : "";
      if (key.size() > prefix_.size()) found[key.substr(prefix_.size())] = content.get("ETag", "");
    }
    const std::string next = page.get("NextContinuationToken", "");
    if (next.empty() || std::exchange(query["continuation-token"], next) == next) return found;
  }
}

S3::Upload S3::begin_upload(const std::string& name, const Control& control) {
  const HttpResponse response =
      call("PutObject", {.method = "POST", .url = url_of(name, {{"uploads", ""}})}, control);
  return {name, expect_xml(response, "InitiateMultipartUploadResult").get("UploadId", "")};
}

std::string S3::put_part(const Upload& upload, std::size_t part, transfer::Buffers body,
                         const Control& control) {
  const Query query{{"partNumber", std::to_string(part + 1)}, {"uploadId", upload.id}};
  return call("PutObject",
              {.method = "PUT", .url = url_of(upload.name, query), .body = std::move(body)},
              control)
      .etag;
}

void S3::complete_upload(const Upload& upload, const std::vector<std::string>& etags,
                         const Control& control) {
  Xml document;
  for (std::size_t part = 0; part < etags.size(); ++part) {
    Xml& element = document.add_child("CompleteMultipartUpload.Part", {});
    element.put("PartNumber", part + 1);
    element.put("ETag", etags[part]);
  }
  std::ostringstream stream;
  boost::property_tree::write_xml(stream, document);
  const std::string body = std::move(stream).str();
  const HttpRequest request{.method = "POST",
                            .url = url_of(upload.name, {{"uploadId", upload.id}}),
                            .body = buffers_of(body)};
  if (finds([&] { call("PutObject", request, control); })) return;
  // An attempt whose response was lost may have completed it.
  if (!finds([&] { read(upload.name, 0, {{nullptr, 1}}, control); })) {
    throw Error(Errc::unreachable, "the upload was aborted in the bucket");
  }
}

void S3::abort_upload(const Upload& upload, const Control& control) {
  const std::string url = url_of(upload.name, {{"uploadId", upload.id}});
  finds([&] { call("AbortMultipartUpload", {.method = "DELETE", .url = url}, control); });
}

void S3::abort_uploads(const std::string& name, const Control& control) {
  const HttpResponse response =
      call("ListBucketMultipartUploads",
           {.url = url_of({}, {{"prefix", prefix_ + name}, {"uploads", ""}})}, control);
  for (const auto& [element, content] : expect_xml(response, "ListMultipartUploadsResult")) {
    if (element != "Upload" || content.get("Key", "") != prefix_ + name) continue;
    abort_upload({name, content.get("UploadId", "")}, control);
  }
}

std::string S3::url_of(const std::optional<std::string>& name, const Query& query) const {
  std::string url = base_url_ + "/";
  if (name) url += boost::replace_all_copy(escape(prefix_ + *name), "%2F", "/");
  char separator = '?';
  for (const auto& [key, value] : query) {
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), key, escape(value));
  }
  return url;
}

HttpResponse S3::call(std::string_view action, HttpRequest request, const Control& control) {
  // libcurl 7.88 omits this header, which AWS demands.
  request.headers.push_back("x-amz-content-sha256: " + payload_hash(request));
  std::optional<TimePoint> first_failure_at;
  for (int attempt = 0;; ++attempt) {
    HttpResponse response;
    if (!control.stop.stop_requested()) {
      response = http_.perform(request, access_.credentials(), control, kStallTimeout);
    }
    const TimePoint now = std::chrono::steady_clock::now();
    if (has_succeeded(request, response) || has_failed_condition(response)) {
      succeeded_at_ = now;
      return response;
    }
    if (control.stop.stop_requested()) throw Error(Errc::cancelled, "the request was cancelled");
    first_failure_at = first_failure_at.value_or(now);
    const bool is_down =
        now - std::max(*first_failure_at, succeeded_at_.load()) >= kGiveUpWithoutSuccess;
    if (!may_pass(response) || is_down || attempt + 1 == kMostAttempts) fail(action, response);
    if (control.on_progress) control.on_progress();
    pause_before_retry(attempt, control.stop);
  }
}

// Only the code and the message of an error are shown. Its other elements may repeat credentials.
void S3::fail(std::string_view action, const HttpResponse& response) const {
  const BucketAddress& bucket = access_.address;
  const Xml error = parse_xml(response.body, "Error");
  const std::string code = error.get("Code", "");
  const std::string region = error.get("Region", response.bucket_region);
  const auto raise = [&](Errc kind, const std::string& why) {
    throw Error(kind, printable(fmt::format("{}: {}", bucket.url, trim(why))));
  };
  Errc kind = may_pass(response) ? Errc::unreachable : Errc::refused;
  if (response.status == 0) raise(kind, "the store cannot be reached: " + response.failure);
  if (code == "NoSuchBucket")
    raise(kind, fmt::format("the bucket {} does not exist", bucket_of(bucket)));
  if (code == "AccessDenied")
    raise(kind, fmt::format("the credentials lack the permission s3:{}", action));
  if (std::ranges::count(kCredentialErrors, code) > 0) {
    raise(kind, fmt::format("the credentials are wrong or have expired ({})", code));
  }
  if (kind == Errc::refused) {
    if (response.status != 404 && !region.empty() && region != bucket.region) {
      raise(kind, fmt::format("the bucket is not in {}: set AWS_REGION={}", bucket.region, region));
    }
    kind = response.status == 416 ? Errc::corrupt : Errc::protocol;
    if (code == "NoSuchKey" || code == "NoSuchUpload") kind = Errc::not_found;
  }
  throw Error(kind, printable(trim(fmt::format("{}: the store answered {} {} {}", bucket.url,
                                               response.status, code, error.get("Message", "")))));
}

}  // namespace sluice::bucket
