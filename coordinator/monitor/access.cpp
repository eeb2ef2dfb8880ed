#include "coordinator/monitor/access.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/secrets.h"
#include "base/text.h"
#include "base/units.h"
#include "sluice/error.h"

namespace sluice::monitor {
namespace {

// A page that is left open asks every second.
constexpr std::chrono::hours kWarnOfSecretEvery{1};

// Empty if it is not base64.
std::string decode_base64(std::string_view text) {
  const std::vector<unsigned char> in(text.begin(), text.end());
  std::vector<unsigned char> out(in.size());
  const int with_padding = EVP_DecodeBlock(out.data(), in.data(), static_cast<int>(in.size()));
  const auto padding = static_cast<int>(text.size() - text.find_last_not_of('=') - 1);
  if (with_padding <= padding) return {};
  return {out.begin(), out.begin() + (with_padding - padding)};
}

std::string offered_password(std::string_view authorization) {
  const std::size_t space = authorization.find(' ');
  if (space == std::string_view::npos) return {};
  const std::string scheme = to_lower(authorization.substr(0, space));
  const std::string_view value = trim(authorization.substr(space));
  if (scheme == "bearer") return std::string(value);
  const std::string login = scheme == "basic" ? decode_base64(value) : "";
  const std::size_t colon = login.find(':');
  return colon == std::string::npos ? "" : login.substr(colon + 1);
}

// Compares in constant time. Nothing matches a password that is not set.
bool matches(const std::string& offered, const std::string& password) {
  return !password.empty() && offered.size() == password.size() &&
         CRYPTO_memcmp(offered.data(), password.data(), password.size()) == 0;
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

std::string read_token(const std::string& path, const std::string& secret) try {
  std::string token = read_secret_file(path);
  if (token == secret) {
    throw Error(Errc::invalid_argument,
                path + " holds the secret; make a token of its own with `openssl rand -hex 32`");
  }
  // No client could send such a token. A file in UTF-16 is the usual cause.
  if (std::ranges::any_of(token, [](unsigned char byte) { return byte < ' '; })) {
    throw Error(Errc::invalid_argument, path + " must hold one line of text, in UTF-8");
  }
  return token;
} catch (const Error& error) {
  throw Error(error.code(), fmt::format("http_token_file: {}", error.what()));
}

}  // namespace

Access::Access(Security security, const std::string& token_file, Logger log)
    : security_(std::move(security)),
      token_(token_file.empty() ? "" : read_token(token_file, security_.secret)),
      log_(std::move(log)) {
  for (const auto& warning : {warning_if_short(Credential::secret, security_.secret),
                              warning_if_short(Credential::token, token_)}) {
    if (warning) log_(LogLevel::warning, "{}", *warning);
  }
}

std::optional<Response> Access::check(const Request& request, TimePoint now) {
  if (!needs_password()) {
    if (security_.insecure || !could_be_rebound(request.host)) return {};
    return Response{403, "without a token, ask for this server as localhost or by its address\n"};
  }
  const std::string offered = offered_password(request.authorization);
  if (matches(offered, token_)) return {};
  if (matches(offered, security_.secret)) {
    warn_of_secret(request, now);
    return {};
  }
  return Response{.status = 401,
                  .body = fmt::format(
                      "give the page's token, as a password or a bearer token{}\n",
                      token_.empty() ? "; until --http-token-file sets one, give the secret" : ""),
                  .headers = {{"WWW-Authenticate", R"(Basic realm="Sluice", charset="UTF-8")"}}};
}

void Access::warn_of_secret(const Request& request, TimePoint now) {
  if (now < next_warning_) return;
  next_warning_ = now + kWarnOfSecretEvery;
  log_(LogLevel::warning,
       "{} has opened the page with the secret, which gives full control of any fleet that uses "
       "it; give browsers and scrapers the read-only token of --http-token-file instead",
       request.peer);
}

}  // namespace sluice::monitor
