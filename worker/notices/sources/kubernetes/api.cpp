#include "worker/notices/sources/kubernetes/api.h"

#include <array>
#include <utility>

#include <boost/json/parse.hpp>
#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/core.h>

#include "base/check.h"
#include "base/file.h"
#include "base/text.h"
#include "sluice/error.h"

namespace sluice::notices::kubernetes {
namespace {

using namespace std::chrono_literals;
namespace json = boost::json;

// The server stores no object of more than 1.5 MiB.
constexpr std::size_t kLargestUnread = std::size_t{4} << 20U;
// The server ends each watch after this long, so one that lasts longer has lost its connection.
constexpr auto kWatchLength = 120s;
// Probes of an idle connection find that sooner.
constexpr long kKeepAliveSeconds = 5;

long in_milliseconds(Duration length) {
  return std::chrono::ceil<std::chrono::milliseconds>(length).count();
}

json::value parse_object(const std::string& text) {
  json::error_code error;
  json::value document = json::parse(text, error, {}, {.max_depth = 128});
  if (error || !document.is_object()) {
    throw Error(Errc::protocol, "the API server's reply is not a JSON object");
  }
  return document;
}

// The server explains a failure in a Status object, which names the missing permission.
[[noreturn]] void throw_status(long status, const std::string& body) {
  json::error_code ignored;
  const std::string message = text_at(json::parse(body, ignored), "/message");
  Errc code = Errc::unreachable;
  if (status == 401 || status == 403) code = Errc::refused;
  if (status == 404) code = Errc::not_found;
  throw Error(code, message.empty() ? fmt::format("the API server answered {}", status) : message);
}

// A resource version is a decimal number of any length.
bool is_older(const json::value& one, const json::value& other) {
  const auto version = [](const json::value& of) {
    const std::string digits = text_at(of, "/metadata/resourceVersion");
    return std::pair(digits.size(), digits);
  };
  return version(one) < version(other);
}

}  // namespace

// One GET, whose body can be read as it arrives.
class Request {
 public:
  Request(const Server& server, const std::string& path, Duration timeout) : url_(server.url) {
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    // The kubelet replaces the token before it lapses, so it is read for each request.
    const std::string token(trim(File(server.account + "/token", O_RDONLY).read_all()));
    multi_.reset(curl_multi_init());
    easy_.reset(curl_easy_init());
    SLUICE_CHECK(initialised == CURLE_OK && multi_ && easy_);
    CURL* const curl = easy_.get();
    curl_easy_setopt(curl, CURLOPT_URL, (server.url + path).c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_CAINFO, (server.account + "/ca.crt").c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, in_milliseconds(kRequestTimeout));
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, in_milliseconds(timeout));
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, kKeepAliveSeconds);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, failure_.data());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Request::write);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_multi_add_handle(multi_.get(), curl);
  }

  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  // Waits for the network for at most `wait`. Throws if the request has failed or is stopped.
  void advance(Duration wait, const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { curl_multi_wakeup(multi_.get()); });
    curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(in_milliseconds(wait)), nullptr);
    if (stop.stop_requested()) throw Error(Errc::cancelled, "the watcher has stopped");
    int count = 0;
    curl_multi_perform(multi_.get(), &count);
    const CURLMsg* const end = curl_multi_info_read(multi_.get(), &count);
    if (end == nullptr) return;
    is_done_ = true;
    if (const CURLcode code = end->data.result; code != CURLE_OK) {
      const char* const why = failure_.front() != 0 ? failure_.data() : curl_easy_strerror(code);
      throw Error(Errc::unreachable, fmt::format("{}: {}", url_, why));
    }
    if (status() != 200) throw_status(status(), unread_);
  }

  // It is 0 until the reply has begun.
  [[nodiscard]] long status() const {
    long code = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  [[nodiscard]] bool is_done() const { return is_done_; }
  [[nodiscard]] const std::string& unread() const { return unread_; }

  [[nodiscard]] std::optional<std::string> take_line() {
    const auto end = unread_.find('\n');
    if (end == std::string::npos || status() != 200) return std::nullopt;
    std::string line = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    return line;
  }

  [[nodiscard]] WallTime::duration clock_offset() const {
    curl_header* date = nullptr;
    if (curl_easy_header(easy_.get(), "date", 0, CURLH_HEADER, -1, &date) != CURLHE_OK) return {};
    const WallTime now = wall_now();
    return server_time(date->value, now) - now;
  }

 private:
  static std::size_t write(char* from, std::size_t /*one*/, std::size_t size, Request* self) {
    return self->unread_.append(from, size).size() <= kLargestUnread ? size : 0;
  }

  const std::string url_;
  std::array<char, CURL_ERROR_SIZE> failure_{};
  std::string unread_;
  bool is_done_ = false;
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{nullptr, curl_easy_cleanup};
};

const json::value* value_at(const json::value& document, const char* pointer) {
  json::error_code ignored;
  return document.find_pointer(pointer, ignored);
}

std::string text_at(const json::value& document, const char* pointer) {
  const json::value* const value = value_at(document, pointer);
  return value != nullptr && value->is_string() ? std::string(value->get_string()) : "";
}

const json::array& list_at(const json::value& document, const char* pointer) {
  static const json::array empty;
  const json::value* const value = value_at(document, pointer);
  return value != nullptr && value->is_array() ? value->get_array() : empty;
}

Object get(const Server& server, const std::string& path, Duration timeout,
           const std::stop_token& stop) {
  Request request(server, path, timeout);
  while (!request.is_done()) request.advance(timeout, stop);
  return {parse_object(request.unread()), request.clock_offset()};
}

Watch::Watch(Server server, std::string collection, std::string name)
    : server_(std::move(server)), collection_(std::move(collection)), name_(std::move(name)) {}

Watch::~Watch() = default;

const Object& Watch::next(Duration wait, const std::stop_token& stop) try {
  if (object_.is_deleted) return object_;
  if (!stream_) {
    fetch(stop);
    return object_;
  }
  const TimePoint until = TimePoint::clock::now() + wait;
  while (!apply_events() && stream_ && TimePoint::clock::now() < until) {
    stream_->advance(std::max(until - TimePoint::clock::now(), Duration::zero()), stop);
  }
  return object_;
} catch (const Error&) {
  stream_.reset();
  throw;
}

// A watch would be silent about an object that is missing, so each begins with a request for it.
void Watch::fetch(const std::stop_token& stop) {
  try {
    update(get(server_, collection_ + "/" + name_, kRequestTimeout, stop));
  } catch (const Error& error) {
    if (error.code() != Errc::not_found || object_.document.is_null()) throw;
    object_.is_deleted = true;
    return;
  }
  // From version 0, a watch begins with the state in the server's cache, so no change is missed.
  // Without a version, it fails whenever the server cannot prove that cache fresh within 3 s.
  stream_ = std::make_unique<Request>(
      server_,
      fmt::format(
          "{}?watch=true&resourceVersion=0&timeoutSeconds={}&fieldSelector=metadata.name%3D{}",
          collection_, kWatchLength.count(), name_),
      kWatchLength + 2 * kRequestTimeout);
  // An account that may get the object but not watch it must fail every reading, not every other.
  const TimePoint until = TimePoint::clock::now() + kRequestTimeout;
  while (stream_->status() != 200 && TimePoint::clock::now() < until) {
    stream_->advance(kRequestTimeout, stop);
  }
}

bool Watch::apply_events() {
  bool has_any = false;
  for (; const auto line = stream_->take_line(); has_any = true) apply(*line);
  if (stream_->is_done()) stream_.reset();
  return has_any;
}

void Watch::apply(const std::string& line) {
  json::value event = parse_object(line);
  const std::string type = text_at(event, "/type");
  if (type == "ERROR") throw Error(Errc::unreachable, text_at(event, "/object/message"));
  json::value& document = event.get_object()["object"];
  // The cache can be behind the request that came before the watch.
  if (is_older(document, object_.document)) return;
  update({std::move(document), object_.clock_offset, type == "DELETED"});
}

void Watch::update(Object object) {
  const auto uid = [](const Object& of) { return text_at(of.document, "/metadata/uid"); };
  if (uid(object).empty()) throw Error(Errc::protocol, "the API server's object has no uid");
  if (object_.document.is_null() || uid(object) == uid(object_)) {
    object_ = std::move(object);
  } else {
    object_.is_deleted = true;
  }
}

}  // namespace sluice::notices::kubernetes
