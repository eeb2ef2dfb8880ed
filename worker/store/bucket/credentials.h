#pragma once

#include <functional>
#include <string>

#include "base/logger.h"

namespace sluice::bucket {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
};

// Returns the present credentials without waiting, on any thread.
using CredentialSource = std::function<Credentials()>;

// Without a command, the credentials are those of AWS's usual variables. A command is run by
// /bin/sh, prints what AWS's `credential_process` does, and is run again before they expire.
// Throws Errc::refused if there are none. No message holds any part of them.
[[nodiscard]] CredentialSource find_credentials(const std::string& command, const Logger& log);

}  // namespace sluice::bucket
