#pragma once

#include <map>
#include <string>

namespace sluice::monitor {

// A GET or a HEAD, and the headers of it that matter here.
struct Request {
  // Without the query.
  std::string path;
  std::string host;
  std::string authorization;
  // The client's IP address.
  std::string peer;
};

struct Response {
  unsigned status = 200;
  std::string body;
  std::string type = "text/plain; charset=utf-8";
  std::map<std::string, std::string> headers;
};

}  // namespace sluice::monitor
