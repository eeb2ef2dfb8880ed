#pragma once

#include <optional>
#include <string>

#include "coordinator/core/drain/drain.h"
#include "coordinator/core/measure/link.h"
#include "coordinator/core/members/members.h"

namespace sluice::core {

// Whether the leaver's link has been measured since its notice.
[[nodiscard]] inline bool is_measured(const Drain& drain, const Link& link) {
  return link.out.measured_at() > drain.noticed_at;
}

// Why the drain's hold must end now, if it must. Every reason is here.
[[nodiscard]] std::optional<std::string> reason_to_end_hold(const Drain& drain,
                                                            const Context& context,
                                                            const Members& members,
                                                            const Link& link);

}  // namespace sluice::core
