#pragma once

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "sluice/types.h"

// As much plain HTTP as metadata services need. Proxies and redirects are never followed.
namespace sluice::http {

// The names of received headers are in lower case.
using Headers = std::map<std::string, std::string>;

struct Request {
  std::string method = "GET";
  std::string target;
  Headers headers;
  std::string body;
};

struct Response {
  unsigned status = 200;
  std::string body;
  Headers headers;
};

struct BaseUrl {
  Endpoint server;
  // Goes before every target. It has no slash at the end.
  std::string path;
};

// Throws Errc::invalid_argument unless `text` is like "http://HOST[:PORT][/PATH]".
[[nodiscard]] BaseUrl parse_base_url(std::string_view text);

// Empty if there is none of that name.
[[nodiscard]] std::string header(const Headers& headers, const std::string& name);

// One request on a connection of its own. Throws Errc::unreachable if no whole reply of at most
// 64 KiB comes in time, or if `stop` is requested.
[[nodiscard]] Response fetch(const BaseUrl& url, const Request& request, Duration timeout,
                             const std::stop_token& stop);

// Answers requests on a free port of 127.0.0.1, one at a time, on a thread of its own.
class LoopbackServer {
 public:
  using Handler = std::function<Response(const Request&)>;

  explicit LoopbackServer(Handler handler);
  ~LoopbackServer();

  [[nodiscard]] std::string url() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::http
