#pragma once

#include <optional>

#include "coordinator/core/view.h"

// Where writes go. Core explains both functions.
namespace sluice::core {

[[nodiscard]] std::optional<WorkerId> place_write(const View& view, std::uint64_t size,
                                                  std::optional<WorkerId> only);
[[nodiscard]] std::optional<WorkerId> place_second_copy(const View& view, std::uint64_t size,
                                                        WorkerId first);

}  // namespace sluice::core
