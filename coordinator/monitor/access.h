#pragma once

#include <optional>

#include "coordinator/monitor/http.h"
#include "sluice/types.h"

namespace sluice::monitor {

// Returns the refusal, or nothing if the request may be served. The secret comes as a bearer token,
// or as the password of any user.
[[nodiscard]] std::optional<Response> check_access(const Request& request,
                                                   const Security& security);

}  // namespace sluice::monitor
