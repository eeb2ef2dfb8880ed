#include "cli/commands/common.h"

#include <fmt/core.h>

#include "base/secrets.h"
#include "base/units.h"
#include "cli/log.h"

namespace sluice::cli {
namespace {

Endpoint read_address(const Settings& settings, std::string_view key, std::uint16_t default_port) {
  const auto parse = [&](std::string_view text) { return parse_endpoint(text, default_port); };
  return settings.get(key, parse).value_or(Endpoint{.port = default_port});
}

std::string read_secret(const Settings& settings) {
  const auto file = settings.find("secret_file");
  if (!file) return {};
  std::string secret = file->as([&](std::string_view) { return read_secret_file(file->path()); });
  if (const auto warning = warning_if_short(Credential::secret, secret)) {
    Log(settings).sink()(LogLevel::warning, *warning);
  }
  return secret;
}

}  // namespace

Options concat(std::initializer_list<Options> groups) {
  Options all;
  for (const Options& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

Option secret_option() {
  return {"secret_file", "FILE", "The fleet's shared secret; turns on TLS 1.3", "common"};
}

Options client_options(const Options& own) {
  const Option coordinator{
      "coordinator", "HOST:PORT",
      fmt::format("The coordinator (default: 127.0.0.1:{})", kDefaultCoordinatorPort), "common"};
  return concat({own, {coordinator, secret_option()}});
}

Options listener_options(const std::string& table, std::string_view default_address) {
  return {
      {"listen", "HOST:PORT",
       fmt::format("Where to listen; port 0 picks one (default: {})", default_address), table},
      {"machine_id", "ID", "The machine that this process runs on", table},
      {"insecure", "", "Listen beyond loopback without a secret", "common"},
  };
}

Endpoint read_coordinator(const Settings& settings) {
  return read_address(settings, "coordinator", kDefaultCoordinatorPort);
}

Endpoint read_listen(const Settings& settings, std::uint16_t default_port) {
  return read_address(settings, "listen", default_port);
}

Security read_client_security(const Settings& settings) {
  return {.secret = read_secret(settings)};
}

Security read_listener_security(const Settings& settings) {
  return {.secret = read_secret(settings), .insecure = settings.enabled("insecure")};
}

Client connect(const Settings& settings) {
  return Client(read_coordinator(settings), read_client_security(settings));
}

}  // namespace sluice::cli
