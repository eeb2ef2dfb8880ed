#pragma once

#include <initializer_list>
#include <string_view>

#include "cli/settings/arguments.h"
#include "sluice/client.h"
#include "sluice/types.h"

// The options that several commands share, and their readers.
namespace sluice::cli {

[[nodiscard]] Options concat(std::initializer_list<Options> groups);

// --coordinator and --secret-file, after a command's `own` options.
[[nodiscard]] Options client_options(const Options& own = {});

// --listen, --machine-id and --insecure, for a command with a table of its own in the config file.
[[nodiscard]] Options listener_options(const std::string& table, std::string_view default_address);

[[nodiscard]] Option secret_option();

[[nodiscard]] Endpoint read_coordinator(const Settings& settings);
[[nodiscard]] Endpoint read_listen(const Settings& settings, std::uint16_t default_port);
[[nodiscard]] Security read_client_security(const Settings& settings);
[[nodiscard]] Security read_listener_security(const Settings& settings);

[[nodiscard]] Client connect(const Settings& settings);

}  // namespace sluice::cli
