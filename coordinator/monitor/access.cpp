#include "coordinator/monitor/access.h"

#include <vector>

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/text.h"
#include "base/units.h"
#include "sluice/error.h"

namespace sluice::monitor {
namespace {

// Empty if it is not base64.
std::string decode_base64(std::string_view text) {
  const std::vector<unsigned char> in(text.begin(), text.end());
  std::vector<unsigned char> out(in.size());
  const int with_padding = EVP_DecodeBlock(out.data(), in.data(), static_cast<int>(in.size()));
  const auto padding = static_cast<int>(text.size() - text.find_last_not_of('=') - 1);
  if (with_padding <= padding) return {};
  return {out.begin(), out.begin() + (with_padding - padding)};
}

std::string offered_secret(std::string_view authorization) {
  const std::size_t space = authorization.find(' ');
  if (space == std::string_view::npos) return {};
  const std::string scheme = to_lower(authorization.substr(0, space));
  const std::string_view value = trim(authorization.substr(space));
  if (scheme == "bearer") return std::string(value);
  const std::string login = scheme == "basic" ? decode_base64(value) : "";
  const std::size_t colon = login.find(':');
  return colon == std::string::npos ? "" : login.substr(colon + 1);
}

bool equal_in_constant_time(const std::string& a, const std::string& b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

// A web site can point its own name at loopback, and so read it through a visitor's browser.
bool could_be_rebound(const std::string& host_header) try {
  if (host_header.empty()) return false;
  const std::string host = to_lower(parse_endpoint(host_header, 0).host);
  in6_addr address{};
  return host != "localhost" && inet_pton(AF_INET, host.c_str(), &address) != 1 &&
         inet_pton(AF_INET6, host.c_str(), &address) != 1;
} catch (const Error&) {
  return true;
}

}  // namespace

std::optional<Response> check_access(const Request& request, const Security& security) {
  if (security.secret.empty()) {
    if (security.insecure || !could_be_rebound(request.host)) return {};
    return Response{403, "without a secret, ask for this server as localhost or by its address\n"};
  }
  if (equal_in_constant_time(offered_secret(request.authorization), security.secret)) return {};
  return Response{.status = 401,
                  .body = "give the fleet's secret, as a password or a bearer token\n",
                  .headers = {{"WWW-Authenticate", R"(Basic realm="Sluice", charset="UTF-8")"}}};
}

}  // namespace sluice::monitor
