#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/failure.h"
#include "worker/notices/sources/clouds.h"

namespace sluice::notices {

// What a broken service, or something in front of it, may send with status 200.
inline const std::vector<std::string> kGarbage{"<html><body>Hello</body></html>", R"({"a": "b)",
                                               "{}", std::string(1 << 20, ' ')};

enum class Deadline { assumed, firm };

// A cloud's sources, and a service that gives them set replies. It says that it is 10:00:00 on
// 5 March 2001, far from our own clock. tests/e2e/cloud_mocks.py has the vendors' rules.
class Service {
 public:
  explicit Service(Sources (*make)(const CloudOptions&), CloudOptions options = {}) {
    options.url = http::parse_base_url(server_.url() + "/");
    options.timeout = std::chrono::seconds{20};
    sources = make(options);
  }

  // Answers requests that contain `part`. All others get 404.
  void set(const std::string& part, std::string body, unsigned status = 200) {
    const std::scoped_lock lock(mutex_);
    replies_[part] = {status, std::move(body), {{"date", "Mon, 05 Mar 2001 10:00:00 GMT"}}};
  }

  std::optional<Warning> read(std::size_t source = 0) { return sources.at(source)->read({}); }

  void expect_time_left(Duration expected, Deadline kind, std::size_t source = 0) {
    const TimePoint before = TimePoint::clock::now();
    const Warning warning = read(source).value_or(Warning{});
    EXPECT_TRUE(warning.whole_machine);
    EXPECT_EQ(warning.firm, kind == Deadline::firm);
    EXPECT_GE(warning.deadline, before + expected);
    EXPECT_LE(warning.deadline, TimePoint::clock::now() + expected);
  }

  void expect_bad_replies_to_fail(const std::string& part, std::size_t source = 0) {
    for (const std::string& body : kGarbage) {
      set(part, body);
      EXPECT_THROW(read(source), Error) << part << ": " << body.substr(0, 40);
    }
    for (const unsigned status : {301U, 400U, 401U, 403U, 410U, 429U, 500U, 503U}) {
      set(part, "", status);
      EXPECT_FAILS_WITH(read(source), std::to_string(status)) << part;
    }
  }

  // The bodies of the requests with this method.
  std::vector<std::string> received(const std::string& method) {
    const std::scoped_lock lock(mutex_);
    return received_[method];
  }

  Sources sources;

 private:
  http::Response answer(const http::Request& request) {
    const std::scoped_lock lock(mutex_);
    received_[request.method].push_back(request.body);
    for (const auto& [part, reply] : replies_) {
      if (request.target.find(part) != std::string::npos) return reply;
    }
    return {404};
  }

  std::mutex mutex_;
  std::map<std::string, http::Response> replies_;
  std::map<std::string, std::vector<std::string>> received_;
  http::LoopbackServer server_{[this](const http::Request& request) { return answer(request); }};
};

}  // namespace sluice::notices
