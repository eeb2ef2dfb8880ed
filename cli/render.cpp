#include "cli/render.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <span>

#include <fmt/format.h>

#include "base/format.h"
#include "base/loss.h"
#include "base/vocabulary.h"
#include "transfer/rpc/status_json.h"

namespace sluice::cli {
namespace {

constexpr std::size_t kBarWidth = 16;
constexpr std::size_t kEndedDrainsShown = 10;
constexpr std::size_t kLossesShown = 10;
constexpr std::size_t kLostKeysShown = 5;

using control::name_of;

std::string time_until(double when, double now) {
  return format_seconds(std::max(0.0, when - now));
}

std::size_t width_of(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char c) { return (c & 0xc0) != 0x80; });
}

std::string receivers(const DrainReport& drain) {
  Lines parts;
  for (const auto& [name, bytes] : drain.sent_to) {
    parts.push_back(fmt::format("{} ({})", printable(name), format_size(bytes)));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

const char* kind_of_deadline(const DrainReport& drain) {
  if (!drain.deadline) return "none";
  return drain.deadline_is_firm ? "firm" : "assumed";
}

std::string describe(const Forecast& forecast) {
  if (forecast.lost_bytes > 0) return "loses " + format_size(forecast.lost_bytes);
  return "saved in " + format_seconds(forecast.estimated_seconds);
}

std::string state_of(const WorkerStatus& worker) {
  if (worker.suspect) return "suspect";
  return worker.parking && worker.state == WorkerState::running ? "parking" : name_of(worker.state);
}

// Without protection every byte is unprotected, which needs no columns.
bool shows_protection(const Status& status) {
  return status.protection.mode != "off" ||
         std::ranges::any_of(status.workers, [](const auto& one) { return one.spare_bytes > 0; });
}

Lines protection_lines(const Status& status) {
  Lines lines;
  for (const WorkerStatus& worker : status.workers) {
    for (const Unprotected& part : worker.unprotected) {
      if (part.cause == "off") continue;
      if (!shows_protection(status) && part.cause == "leaving") continue;
      lines.push_back(fmt::format("{} has {} unprotected: {}", printable(worker.name),
                                  format_size(part.bytes), printable(part.reason)));
    }
  }
  if (const auto advice = advise_protection(status.protection)) lines.push_back(printable(*advice));
  return lines;
}

Lines loss_lines(const Status& status, double now) {
  Lines lines;
  for (const Loss& loss : status.losses | std::views::reverse | std::views::take(kLossesShown)) {
    lines.push_back(printable(describe_loss(loss, now)));
    const std::size_t named = std::min(loss.lost_keys.size(), kLostKeysShown);
    std::string keys = fmt::to_string(fmt::join(std::span(loss.lost_keys).first(named), ", "));
    if (loss.lost_objects > named) keys += fmt::format(" and {} more", loss.lost_objects - named);
    lines.push_back("  " + (named == 0 ? "their keys are not known" : printable(keys)));
  }
  if (status.losses.size() > kLossesShown) {
    lines.push_back(fmt::format("--json has {} more", status.losses.size() - kLossesShown));
  }
  if (!lines.empty()) {
    lines.emplace_back(
        "`sluice ls --lost` lists the lost keys, and `sluice rm --lost` removes them");
  }
  return lines;
}

Lines forecast_lines(const Status& status) {
  Lines lines;
  for (const DrainReport& drain : status.drains) {
    if (drain.bytes_without_room > 0) {
      lines.push_back(
          fmt::format("{} has no room for {}: add a worker, or a parking disk or bucket",
                      printable(drain.worker), format_size(drain.bytes_without_room)));
    }
    if (drain.bytes_without_time > 0) {
      lines.push_back(fmt::format(
          "{} cannot send {} in time: it needs a faster link, or spare copies before the notice",
          printable(drain.worker), format_size(drain.bytes_without_time)));
    }
  }
  return lines;
}

// A worker whose drain was cancelled has kept its objects, so that drain has saved nothing.
std::uint64_t saved_by(const DrainReport& drain) {
  return drain.outcome == DrainOutcome::cancelled ? 0 : drain.saved_bytes;
}

std::string totals_line(const Status& status) {
  std::uint64_t saved = 0;
  for (const DrainReport& drain : status.drains) saved += saved_by(drain);
  std::uint64_t lost = 0;
  for (const Loss& loss : status.losses) lost += loss.lost_bytes;
  return fmt::format("holds {}, saved {}, lost {}", format_size(status.held_bytes),
                     format_size(saved), format_size(lost));
}

Lines worker_table(const Status& status, double now) {
  if (status.workers.empty()) return {"no workers"};
  std::vector<Lines> rows{{"WORKER", "STATE", "OBJECTS", "HOLDS", "RESERVED", "MEMORY", "SENDS IN",
                           "TIME LEFT", "IF NOTICED NOW"}};
  const bool has_protection = shows_protection(status);
  if (has_protection) rows.back().insert(rows.back().end(), {"ZONE", "SPARE", "UNPROTECTED"});
  for (const WorkerStatus& worker : status.workers) {
    const bool holding = worker.state == WorkerState::holding && worker.starts_at;
    rows.push_back({printable(worker.name), state_of(worker), fmt::to_string(worker.objects),
                    format_size(worker.bytes), format_size(worker.reserved),
                    worker.bucket ? "-" : format_size(worker.memory),
                    holding ? time_until(*worker.starts_at, now) : "-",
                    worker.deadline ? time_until(*worker.deadline, now) : "-",
                    worker.if_noticed_now ? describe(*worker.if_noticed_now) : "-"});
    if (!has_protection) continue;
    rows.back().insert(rows.back().end(),
                       {worker.zone.empty() ? "-" : printable(worker.zone),
                        format_size(worker.spare_bytes), format_size(worker.unprotected_bytes)});
  }
  return render_columns(rows);
}

// The report of a leaver that is alive past its deadline says what would be lost if it died now.
bool is_overdue(const DrainReport& drain, const Status& status) {
  const auto leaver = std::ranges::find(status.workers, drain.worker, &WorkerStatus::name);
  return drain.outcome == DrainOutcome::partial && leaver != status.workers.end() &&
         leaver->deadline && leaver->deadline == drain.deadline;
}

Lines drain_table(const Status& status) {
  std::vector<Lines> rows;
  std::size_t ended = 0;
  for (const DrainReport& drain : status.drains | std::views::reverse) {
    if (drain.outcome != DrainOutcome::running && ++ended > kEndedDrainsShown) continue;
    const std::uint64_t overdue = is_overdue(drain, status) ? drain.lost_bytes : 0;
    rows.push_back({fmt::to_string(drain.id), printable(drain.worker), printable(drain.source),
                    kind_of_deadline(drain), overdue > 0 ? "overdue" : name_of(drain.outcome),
                    drain.outcome == DrainOutcome::running ? format_size(safe_bytes(drain)) : "-",
                    format_size(saved_by(drain)), format_size(drain.remaining_bytes + overdue),
                    format_size(drain.lost_bytes - overdue),
                    drain.sent_to.empty() ? "-" : receivers(drain)});
  }
  rows.push_back({"DRAIN", "WORKER", "NOTICE", "DEADLINE", "OUTCOME", "SAFE", "SAVED", "TO GO",
                  "LOST", "SENT TO"});
  std::ranges::reverse(rows);
  Lines lines = render_columns(rows);
  if (ended > kEndedDrainsShown) {
    lines.push_back(
        fmt::format("--json has {} more", count_of(ended - kEndedDrainsShown, "drain")));
  }
  return lines;
}

}  // namespace

double unix_now() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

std::string format_seconds(double seconds) { return format_duration(from_seconds(seconds)); }

Lines render_columns(const std::vector<Lines>& rows) {
  std::vector<std::size_t> widths;
  for (const Lines& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  Lines lines;
  for (const Lines& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += row[i];
      if (i + 1 < row.size()) line.append(widths[i] - width_of(row[i]) + 2, ' ');
    }
  }
  return lines;
}

std::uint64_t safe_bytes(const DrainReport& drain) {
  return std::max(drain.safe_bytes, drain.saved_bytes);
}

std::string render_progress(const DrainReport& drain, const Status& status, double now,
                            bool with_bar) {
  const std::uint64_t safe = safe_bytes(drain);
  const std::uint64_t total = safe + drain.remaining_bytes + drain.lost_bytes;
  std::string line = printable(drain.worker) + ": ";
  if (with_bar) {
    const double share =
        static_cast<double>(safe) / static_cast<double>(std::max(total, std::uint64_t{1}));
    const auto filled = static_cast<std::size_t>(share * kBarWidth);
    line += fmt::format("{:█<{}}{:░<{}} ", "", filled, "", kBarWidth - filled);
  }
  line += fmt::format("{} of {} safe, ", format_size(safe), format_size(total));
  if (drain.outcome != DrainOutcome::running) return line + name_of(drain.outcome);

  line += drain.deadline ? fmt::format("{} left ({})", time_until(*drain.deadline, now),
                                       kind_of_deadline(drain))
                         : "no deadline";
  const auto worker = std::ranges::find(status.workers, drain.worker, &WorkerStatus::name);
  if (worker != status.workers.end() && worker->state == WorkerState::holding &&
      worker->starts_at) {
    return line + ", holding for " + time_until(*worker->starts_at, now);
  }
  const bool no_room = std::ranges::none_of(status.workers, [](const WorkerStatus& peer) {
    return peer.state == WorkerState::running && peer.bytes < peer.memory;
  });
  return line + (no_room && drain.remaining_bytes > 0 ? ", waiting for room" : ", draining");
}

Lines render_report(const DrainReport& drain) {
  Lines lines{
      fmt::format("drain {} of {}: {}", drain.id, printable(drain.worker), name_of(drain.outcome)),
      fmt::format("  saved  {}{}{}", format_size(drain.saved_bytes),
                  drain.sent_to.empty() ? "" : " to ", receivers(drain))};
  if (drain.copied_early_bytes > 0) {
    lines.push_back(fmt::format("  early  {} copied during the hold; the deadline was {}",
                                format_size(drain.copied_early_bytes), kind_of_deadline(drain)));
  }
  if (drain.first_byte_at && drain.finished_at) {
    std::string timing = fmt::format("  time   held {}, sent in {}",
                                     format_seconds(*drain.first_byte_at - drain.noticed_at),
                                     format_seconds(*drain.finished_at - *drain.first_byte_at));
    if (drain.estimated_seconds) {
      timing += fmt::format(" (estimated {})", format_seconds(*drain.estimated_seconds));
    }
    if (drain.deadline && *drain.deadline > *drain.finished_at) {
      timing += fmt::format(", {} to spare", format_seconds(*drain.deadline - *drain.finished_at));
    }
    lines.push_back(timing);
  }
  if (drain.abandoned_tasks > 0) {
    lines.push_back(
        fmt::format("  tasks  {} still running when the worker died", drain.abandoned_tasks));
  }
  if (drain.outcome == DrainOutcome::partial) {
    lines.push_back(fmt::format("  lost   {} in {}: {}", format_size(drain.lost_bytes),
                                count_of(drain.lost_objects, "object"),
                                printable(drain.lost_because)));
    for (const std::string& key : drain.lost_keys) lines.push_back("         " + printable(key));
  }
  return lines;
}

std::optional<std::string> advise_protection(const Protection& protection) {
  if (protection.recommended_because.empty()) return {};
  return fmt::format("this fleet needs --protect {}, since {}", protection.recommended,
                     protection.recommended_because);
}

Lines render_status(const Status& status, double now) {
  Lines lines = worker_table(status, now);
  lines.push_back(totals_line(status));
  for (const std::string& name : status.awaited_workers) {
    lines.push_back(printable(name) +
                    " has not returned since the restart, and its data is missing");
  }
  std::ranges::move(forecast_lines(status), std::back_inserter(lines));
  for (const WorkerStatus& worker : status.workers) {
    const std::string name = printable(worker.name);
    if (worker.at_risk) lines.push_back(name + " is at risk of a notice");
    if (const auto& why = worker.cannot_use_bucket) {
      lines.push_back(fmt::format("{} cannot use the bucket: {}",
                                  worker.bucket ? "the coordinator" : name, printable(*why)));
    }
    if (const auto& why = worker.cannot_see_notices) {
      lines.push_back(fmt::format("{} cannot see notices from {}", name, printable(*why)));
    }
  }
  std::ranges::move(protection_lines(status), std::back_inserter(lines));
  std::ranges::move(loss_lines(status, now), std::back_inserter(lines));
  if (status.machines.pending > 0) {
    lines.push_back(count_of(status.machines.pending, "more worker") + " expected");
  }
  if (!status.drains.empty()) {
    lines.emplace_back();
    for (std::string& line : drain_table(status)) lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace sluice::cli
