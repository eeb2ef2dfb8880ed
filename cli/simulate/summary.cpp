#include "cli/simulate/summary.h"

#include <algorithm>
#include <tuple>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

std::string moment(std::optional<double> seconds) {
  return seconds ? fmt::format("{:.1f} s", *seconds) : "-";
}

std::string destinations(const DrainReport& drain) {
  constexpr std::size_t kMostNamed = 3;
  std::vector<std::pair<std::string, std::uint64_t>> largest(drain.sent_to.begin(),
                                                             drain.sent_to.end());
  std::ranges::sort(largest, [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  std::string text;
  for (std::size_t n = 0; n < std::min(largest.size(), kMostNamed); ++n) {
    text +=
        fmt::format("{}{} {}", n > 0 ? ", " : "", largest[n].first, format_size(largest[n].second));
  }
  if (largest.size() > kMostNamed)
    text += fmt::format(", and {} more", largest.size() - kMostNamed);
  return text.empty() ? "-" : text;
}

}  // namespace

std::string render_totals(const sim::Totals& totals) {
  const std::string moved =
      fmt::format("{} moved, with {} on the wire.", format_size(totals.moved_bytes),
                  format_size(totals.wire_bytes));
  if (totals.lost_bytes == 0) return "Nothing was lost; " + moved;
  const std::uint64_t recomputable = totals.lost_bytes - totals.lost_irreplaceable_bytes;
  std::string text = format_size(totals.lost_bytes) + " was lost: ";
  text += totals.lost_irreplaceable_bytes > 0 ? format_size(totals.lost_irreplaceable_bytes)
                                              : "nothing";
  text += " irreplaceable";
  if (recomputable > 0)
    text += fmt::format(", and {} of recompute", format_seconds(totals.lost_recompute_seconds));
  return text + "; " + moved;
}

Lines render_summary(const sim::Outcome& outcome) {
  std::vector<Lines> rows{
      {"WORKER", "NOTICE", "START", "END", "DEADLINE", "SAVED", "LOST", "SENT TO"}};
  for (const DrainReport& drain : outcome.status.drains) {
    rows.push_back(
        {drain.worker, moment(drain.noticed_at), moment(drain.first_byte_at),
         moment(drain.finished_at), moment(drain.deadline), format_size(drain.saved_bytes),
         drain.lost_objects > 0 ? format_size(drain.lost_bytes) : "-", destinations(drain)});
  }
  Lines lines = rows.size() > 1 ? render_columns(rows) : Lines{"No worker had a notice."};
  for (const Loss& loss : outcome.status.losses) {
    if (loss.drain) continue;
    lines.push_back(fmt::format("{} died without notice at {}, and lost {}.", loss.worker,
                                moment(loss.at), format_size(loss.lost_bytes)));
  }
  lines.emplace_back();
  lines.push_back(render_totals(outcome.totals));
  return lines;
}

std::string outcome_to_json(const sim::Outcome& outcome) {
  const sim::Totals& totals = outcome.totals;
  // Five numbers are added to an object that is already text.
  std::string json = to_json(outcome.status);
  json.insert(json.rfind('}'),
              fmt::format(R"(,"totals":{{"lost_bytes":{},"lost_irreplaceable_bytes":{},)"
                          R"("lost_recompute_seconds":{:.3f},"moved_bytes":{},"wire_bytes":{}}})",
                          totals.lost_bytes, totals.lost_irreplaceable_bytes,
                          totals.lost_recompute_seconds, totals.moved_bytes, totals.wire_bytes));
  return json;
}

}  // namespace sluice::cli
