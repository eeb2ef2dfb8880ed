#pragma once

#include <map>
#include <string>

#include "sluice/policy.h"

// Settings cross from Python as text, under the names that the config file gives them. Each reader
// throws Errc::invalid_argument for an unknown name or a bad value.
namespace sluice::python {

using NamedSettings = std::map<std::string, std::string>;

[[nodiscard]] Policy policy_from(const NamedSettings& settings);

}  // namespace sluice::python
