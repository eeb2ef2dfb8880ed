#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal.h"
#include "sluice/status.h"

// Formats status and reports as text. Keys and names are escaped; times are Unix seconds.
namespace sluice::cli {

[[nodiscard]] double unix_now();

[[nodiscard]] std::string format_seconds(double seconds);

// Aligns rows of cells in columns.
[[nodiscard]] Lines render_columns(const std::vector<Lines>& rows);

// What the drain has saved, and while it is open, what is safe through early copies as well.
[[nodiscard]] std::uint64_t safe_bytes(const DrainReport& drain);

// One line on an open drain: what it is doing, how far it is, and the time left.
[[nodiscard]] std::string render_progress(const DrainReport& drain, const Status& status,
                                          double now, bool with_bar);

// How a drain ended, with every lost key that the report holds.
[[nodiscard]] Lines render_report(const DrainReport& drain);

[[nodiscard]] Lines render_status(const Status& status, double now);
// The advice to turn on a stronger mode, if the fleet needs one.
[[nodiscard]] std::optional<std::string> advise_protection(const Protection& protection);

}  // namespace sluice::cli
