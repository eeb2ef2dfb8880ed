#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "sluice/error.h"

namespace sluice {

// Returns the shortage that `exception` reports, in words for a person, or null if it reports none.
[[nodiscard]] const char* shortage_of(const std::exception& exception);

// Runs `work`. If memory runs out, it throws an Error that names the activity, such as "reading x".
template <typename Work>
decltype(auto) while_doing(std::string_view activity, const Work& work) {
  try {
    return work();
  } catch (const std::exception& exception) {
    const char* const shortage = shortage_of(exception);
    if (shortage == nullptr) throw;
    throw Error(Errc::io, std::string(shortage) + " while " + std::string(activity));
  }
}

}  // namespace sluice
