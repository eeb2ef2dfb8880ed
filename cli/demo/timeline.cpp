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
constexpr Mark kSending{"█", "36"};
constexpr Mark kDeadline{"×", "31"};

constexpr std::size_t kNameWidth = 7;
constexpr std::size_t kNoteWidth = 16;

std::string paint(const Mark& mark, bool colour) {
  return colour ? fmt::format("\x1b[{}m{}\x1b[0m", mark.colour, mark.glyph) : mark.glyph;
}

// What best tells the time from `from` up to `to`: a short transfer outranks all else in it.
Mark mark_for(const Lane& lane, double from, double to, double now) {
  const auto before_end = [&](std::optional<double> time) { return time && *time < to; };
  if (before_end(lane.deadline) && *lane.deadline >= from) return kDeadline;
  if (from > now) return kNothing;
  if (lane.drain) {
    if (lane.drain->finished_at.value_or(now) < from) return kNothing;
    if (before_end(lane.drain->first_byte_at)) return kSending;
    if (before_end(lane.drain->noticed_at)) return kHolding;
  }
  if (before_end(lane.joined_at)) return kRunning;
  return before_end(lane.launched_at) ? kBooting : kNothing;
}

std::string note_for(const Lane& lane) {
  if (lane.drain && lane.drain->outcome == DrainOutcome::complete) {
    return "saved " + format_size(lane.drain->saved_bytes);
  }
  if (lane.drain && lane.drain->outcome == DrainOutcome::partial) {
    return "LOST  " + format_size(lane.drain->lost_bytes);
  }
  return lane.joined_at ? "holds " + format_size(lane.bytes) : "";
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
  for (const Lane& lane : timeline.lanes) {
    std::string line = fmt::format("{:<{}}", lane.name, kNameWidth);
    for (std::size_t cell = 0; cell < cells; ++cell) {
      line += paint(mark_for(lane, time_of(cell), time_of(cell + 1), timeline.now), colour);
    }
    lines.push_back(line + "  " + note_for(lane));
  }
  lines.push_back(fmt::format("{:{}}{} booting  {} running  {} holding  {} draining  {} SIGKILL",
                              "", kNameWidth, paint(kBooting, colour), paint(kRunning, colour),
                              paint(kHolding, colour), paint(kSending, colour),
                              paint(kDeadline, colour)));
  return lines;
}

Lines EventLog::news(const Timeline& timeline) {
  std::multimap<double, std::string> fresh;
  for (const Lane& lane : timeline.lanes) {
    const auto tell = [&](const char* kind, std::optional<double> time, const std::string& what) {
      if (time && *time <= timeline.now && told_.insert(lane.name + " " + kind).second) {
        fresh.emplace(*time, fmt::format("{:5.1f} s  {:<{}}{}", *time - timeline.start, lane.name,
                                         kNameWidth, what));
      }
    };
    if (lane.launched_at) tell("joined", lane.joined_at, "joins");
    if (lane.drain) {
      tell("noticed", lane.drain->noticed_at, "hears its notice");
      tell("sending", lane.drain->first_byte_at, "starts sending");
      tell("finished", lane.drain->finished_at, note_for(lane));
    }
    tell("deadline", lane.deadline,
         lane.killed ? "is killed at its deadline" : "reaches its deadline, already gone");
  }
  Lines lines;
  for (auto& [time, line] : fresh) lines.push_back(std::move(line));
  return lines;
}

}  // namespace sluice::cli
