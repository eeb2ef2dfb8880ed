#pragma once

#include <optional>
#include <string>

#include "coordinator/core/drain/drain.h"
#include "coordinator/core/measure/link.h"
#include "coordinator/core/members/members.h"
#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {

// Why the drain's hold must end now, if it must. Every reason is here.
[[nodiscard]] std::optional<std::string> reason_to_end_hold(const Drain& drain,
                                                            const Context& context,
                                                            const Members& members,
                                                            const Link& link,
                                                            const UnsafeObjects& unsafe);

}  // namespace sluice::core
