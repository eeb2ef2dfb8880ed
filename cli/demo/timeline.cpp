#include "cli/demo/timeline.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/format.h"

namespace sluice::cli {
namespace {

struct Mark {
  const char* glyph;
  const char* colour;  // an ANSI graphic rendition
};

constexpr Mark kNothing{" ", "0"};
constexpr Mark kBooting{"·", "2"};
constexpr Mark kRunning{"─", "32"};
constexpr Mark kHolding{"▒", "33"};
constexpr Mark kSafe{"▓", "32"};
constexpr Mark kSending{"█", "36"};
constexpr Mark kKill{"×", "31"};

constexpr std::size_t kNameWidth = 7;
constexpr std::size_t kNoteWidth = 16;

std::string paint(const Mark& mark, bool colour) {
  return colour ? fmt::format("\x1b[{}m{}\x1b[0m", mark.colour, mark.glyph) : mark.glyph;
}

// Picks the mark for the interval from `from` to `to`. A transfer takes priority over holding and
// running, so that a short one stays visible.
Mark mark_for(const TimelineRow& row, double from, double to, double now) {
  const auto before_end = [&](std::optional<double> time) { return time && *time < to; };
  if (before_end(row.kill_at) && *row.kill_at >= from) return kKill;
  if (from > now) return kNothing;
  if (row.drain) {
    if (row.drain->finished_at.value_or(now) < from) return kNothing;
    if (before_end(row.drain->first_byte_at)) return kSending;
    if (before_end(row.safe_at)) return kSafe;
    if (before_end(row.drain->noticed_at)) return kHolding;
  }
  if (before_end(row.joined_at)) return kRunning;
  return before_end(row.launched_at) ? kBooting : kNothing;
}

std::string note_for(const TimelineRow& row) {
  if (row.drain && row.drain->outcome == DrainOutcome::complete) {
    return "saved " + format_size(row.drain->saved_bytes);
  }
  if (row.drain && row.drain->outcome == DrainOutcome::partial) {
    return "LOST  " + format_size(row.drain->lost_bytes);
  }
  return row.joined_at ? "holds " + format_size(row.bytes) : "";
}

std::string axis(double seconds, std::size_t cells) {
  constexpr int kLabelEvery = 5;
  std::string line(kNameWidth, ' ');
  for (int second = 0; second <= seconds; second += kLabelEvery) {
    const auto cell = static_cast<std::size_t>(second / seconds * static_cast<double>(cells));
    line.resize(kNameWidth + cell, ' ');
    line += fmt::format("{} s", second);
  }
  return line;
}

}  // namespace

Lines render_timeline(const Timeline& timeline, std::size_t width, bool colour) {
  const std::size_t cells = std::clamp<std::size_t>(width, 40, 120) - kNameWidth - kNoteWidth - 1;
  const double seconds = timeline.end - timeline.start;
  const auto time_of = [&](std::size_t cell) {
    return timeline.start + seconds * static_cast<double>(cell) / static_cast<double>(cells);
  };
  Lines lines{axis(seconds, cells)};
  for (const TimelineRow& row : timeline.rows) {
    std::string line = fmt::format("{:<{}}", row.name, kNameWidth);
    for (std::size_t cell = 0; cell < cells; ++cell) {
      line += paint(mark_for(row, time_of(cell), time_of(cell + 1), timeline.now), colour);
    }
    lines.push_back(line + "  " + note_for(row));
  }
  lines.push_back(fmt::format(
      "{:{}}{} booting  {} running  {} holding  {} safe  {} draining  {} SIGKILL", "", kNameWidth,
      paint(kBooting, colour), paint(kRunning, colour), paint(kHolding, colour),
      paint(kSafe, colour), paint(kSending, colour), paint(kKill, colour)));
  return lines;
}

Lines TimelineEvents::take_new(const Timeline& timeline) {
  std::multimap<double, std::string> fresh;
  for (const TimelineRow& row : timeline.rows) {
    const auto tell = [&](const char* kind, std::optional<double> time, const std::string& what) {
      if (time && *time <= timeline.now && reported_.insert(row.name + " " + kind).second) {
        fresh.emplace(*time, fmt::format("{:5.1f} s  {:<{}}{}", *time - timeline.start, row.name,
                                         kNameWidth, what));
      }
    };
    if (row.launched_at) tell("joined", row.joined_at, "joins");
    if (row.drain) {
      tell("noticed", row.drain->noticed_at,
           row.drain->deadline_is_firm ? "hears its notice, with a firm deadline"
                                       : "hears its notice, with an assumed deadline");
      tell("safe", row.safe_at, "has copied everything, and holds on");
      tell("sending", row.drain->first_byte_at, "starts sending");
      tell("finished", row.drain->finished_at, note_for(row));
    }
    const std::string when = row.seconds_early > 0
                                 ? fmt::format("{} s before its deadline", row.seconds_early)
                                 : "at its deadline";
    tell("killed", row.kill_at, row.killed ? "is killed " + when : "has left before its kill");
  }
  Lines lines;
  for (auto& [time, line] : fresh) lines.push_back(std::move(line));
  return lines;
}

}  // namespace sluice::cli
