#include "worker/store/bucket/address.h"

#include <algorithm>
#include <cstdlib>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/split.hpp>
#include <fmt/format.h>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"

namespace sluice::bucket {
namespace {

constexpr std::string_view kScheme = "s3://";
// S3's keys have at most 1,024 bytes, and Sluice's own names take fewer than 64 of them.
constexpr std::size_t kLongestUrl = 960;

bool is_name(std::string_view text) {
  return !text.empty() &&
         boost::all(text, boost::is_from_range('a', 'z') || boost::is_from_range('A', 'Z') ||
                              boost::is_from_range('0', '9') || boost::is_any_of("-._"));
}

std::string read_endpoint() {
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    std::string endpoint = variable(name);
    if (endpoint.empty()) continue;
    while (endpoint.ends_with('/')) endpoint.pop_back();
    const std::size_t colon = std::min(endpoint.find("://"), endpoint.size());
    const std::string scheme = to_lower(endpoint.substr(0, colon));
    if ((scheme == "http" || scheme == "https") && colon < endpoint.size() &&
        endpoint.find_first_of("@?# ") == std::string::npos) {
      return scheme + endpoint.substr(colon);
    }
    // The value is not quoted, because it may hold a password.
    throw Error(Errc::invalid_argument,
                fmt::format("{} must be like https://HOST or http://HOST:PORT", name));
  }
  return {};
}

std::string read_region() {
  for (const char* name : {"AWS_REGION", "AWS_DEFAULT_REGION"}) {
    const std::string region = variable(name);
    if (is_name(region)) return region;
    if (region.empty()) continue;
    throw Error(Errc::invalid_argument,
                fmt::format("{}: \"{}\" is no region, such as eu-west-1", name, printable(region)));
  }
  return "us-east-1";
}

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  return std::string(trim(value == nullptr ? "" : value));
}

BucketAddress parse_address(std::string_view url) {
  url = trim(url);
  const auto reject = [&](std::string_view why) {
    // A URL with an @ is not quoted, because it may hold a password.
    const bool is_quoted = url.find('@') == std::string_view::npos;
    throw Error(Errc::invalid_argument, is_quoted ? fmt::format("\"{}\" {}", printable(url), why)
                                                  : fmt::format("the URL {}", why));
  };
  if (!to_lower(url).starts_with(kScheme)) {
    reject("is not like s3://BUCKET/PREFIX; a store's own address goes in AWS_ENDPOINT_URL");
  }
  if (url.size() > kLongestUrl || printable(url) != url) reject("is too long, or not plain text");

  std::vector<std::string> parts;
  boost::split(parts, url.substr(kScheme.size()), boost::is_any_of("/"));
  if (parts.front().find_first_of(":@") != std::string::npos) {
    reject("has more than a bucket's name; a store's own address goes in AWS_ENDPOINT_URL");
  }
  if (!is_name(parts.front())) reject("does not begin with a bucket's name");
  std::erase(parts, "");
  if (std::ranges::any_of(parts, [](const auto& part) { return part == "." || part == ".."; })) {
    reject(R"(has "." or ".." in its prefix)");
  }
  return {fmt::format("{}{}", kScheme, fmt::join(parts, "/")), read_endpoint(), read_region()};
}

BucketAddress with_own_endpoint(BucketAddress address) {
  if (std::string own = read_endpoint(); !own.empty()) address.endpoint = std::move(own);
  return address;
}

std::string bucket_of(const BucketAddress& address) {
  return address.url.substr(kScheme.size(), address.url.find('/', kScheme.size()) - kScheme.size());
}

std::string prefix_of(const BucketAddress& address) {
  const std::size_t slash = address.url.find('/', kScheme.size());
  return slash == std::string::npos ? "" : address.url.substr(slash + 1) + "/";
}

std::string base_url_of(const BucketAddress& address) {
  const std::string name = bucket_of(address);
  if (!address.endpoint.empty()) return fmt::format("{}/{}", address.endpoint, name);
  const std::string host = fmt::format("s3.{}.amazonaws.com{}", address.region,
                                       address.region.starts_with("cn-") ? ".cn" : "");
  // AWS's certificate does not cover a bucket's name with a dot in it.
  return name.find('.') == std::string::npos ? fmt::format("https://{}.{}", name, host)
                                             : fmt::format("https://{}/{}", host, name);
}

}  // namespace sluice::bucket
