// The replies of every cloud's metadata service. This file defines the functions of http.h that the
// sources call, in place of the real ones, so no socket is opened.

#include <algorithm>

#include "tests/fuzz/target.h"
#include "worker/notices/dates.h"
#include "worker/notices/sources/clouds.h"

namespace sluice {
namespace {

// The input: a Date header, a line end, and the body of every reply that is no name or token.
std::string_view date;
std::string_view body;

}  // namespace

std::string http::header(const Headers& headers, const std::string& name) {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

http::Response http::fetch(const BaseUrl& /*url*/, const Request& request, Duration /*timeout*/,
                           const std::stop_token& /*stop*/) {
  const bool is_word = request.method == "PUT" || request.target.find("/name") != std::string::npos;
  return {.body = std::string(is_word ? "vm" : body),
          .headers = {{"date", std::string(date)}, {"metadata-flavor", "Google"}}};
}

std::vector<std::string> fuzz::seeds() {
  std::vector<std::string> all;
  for (const char* reply :
       {R"({"action": "terminate", "time": "2027-03-05T10:02:00Z"})",
        R"([{"Code": "system-reboot", "State": "active", "NotBefore": "5 Mar 2027 10:02:00 GMT"}])",
        R"({"DocumentIncarnation": 1, "Events": [{"EventId": "e", "EventType": "Preempt",
           "Resources": ["vm"], "NotBefore": "Fri, 05 Mar 2027 10:02:00 GMT"}]})",
        "2027-03-05T10:02:00.5+01:00", "1804240920", "TRUE", "Terminated",
        "TERMINATE_ON_HOST_MAINTENANCE"}) {
    all.push_back(std::string("Fri, 05 Mar 2027 10:00:00 GMT\n") + reply);
  }
  return all;
}

void fuzz::feed(std::string_view input) {
  using namespace notices;
  date = input.substr(0, input.find('\n'));
  body = input.substr(std::min(input.size(), date.size() + 1));
  tolerate([] { return to_monotonic(parse_moment(body, wall_now())); });
  for (const auto make :
       {make_aws_sources, make_gcp_sources, make_azure_sources, make_alibaba_sources}) {
    for (const auto& source : make({})) tolerate([&] { return source->read({}); });
  }
}

}  // namespace sluice
