#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "sluice/status.h"

// Status and reports travel as JSON, so that a new field needs no change to the schema.
namespace sluice::control {

[[nodiscard]] std::string report_to_json(const DrainReport& report);
// As `{"losses": [...]}`.
[[nodiscard]] std::string losses_to_json(std::vector<Loss> losses);

// As they stand in the JSON.
[[nodiscard]] const char* name_of(WorkerState state);
[[nodiscard]] const char* name_of(DrainOutcome outcome);

// Unknown fields and values are skipped, and missing ones keep their defaults, so that releases can
// be mixed. Anything else that is wrong throws Errc::protocol.
[[nodiscard]] Status parse_status(std::string_view json);
[[nodiscard]] std::vector<Loss> parse_losses(std::string_view json);
[[nodiscard]] DrainReport parse_report(std::string_view json);

}  // namespace sluice::control
