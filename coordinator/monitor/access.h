#pragma once

#include <optional>
#include <string>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "coordinator/monitor/http.h"
#include "sluice/types.h"

namespace sluice::monitor {

// Decides who may read the page. A client gives the token or the secret, as a bearer token or as
// the password of any user. Not thread-safe.
class Access {
 public:
  // `token_file` may be empty. Throws Errc::invalid_argument if its token cannot be used.
  Access(Security security, const std::string& token_file, Logger log);

  [[nodiscard]] bool may_listen_beyond_loopback() const {
    return needs_password() || security_.insecure;
  }

  // Returns the refusal, or nothing if the request may be served.
  [[nodiscard]] std::optional<Response> check(const Request& request, TimePoint now);

 private:
  [[nodiscard]] bool needs_password() const { return !token_.empty() || !security_.secret.empty(); }
  void warn_of_secret(const Request& request, TimePoint now);

  Security security_;
  std::string token_;
  Logger log_;
  TimePoint next_warning_;
};

}  // namespace sluice::monitor
