#include "cli/simulate/svg_timeline.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include <fmt/format.h>

#include "base/format.h"
#include "base/vocabulary.h"
#include "cli/simulate/summary.h"

namespace sluice::cli {
namespace {

constexpr double kWidth = 900;
constexpr double kLeft = 120;
constexpr double kRight = 690;
constexpr double kTop = 84;
constexpr double kRow = 26;

constexpr const char* kStyle =
    "text{font:13px sans-serif;fill:#1f2933}.title{font-size:15px;font-weight:bold}"
    ".name{text-anchor:end}.tick{text-anchor:middle;fill:#616e7c;font-size:12px}.lost{fill:#c62828}"
    ".grid{fill:#eef1f4}.running{fill:#cbd2d9}.noticed{fill:#f7d070}.sending{fill:#2166ac}"
    ".receiving{fill:#41ab76}.deadline{fill:#c62828}";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
  }
  return result;
}

double last_moment(const sim::Scenario& scenario, const sim::Outcome& outcome) {
  Duration last = std::chrono::seconds{1};
  for (const sim::WorkerSpec& worker : scenario.workers) {
    last = std::max({last, worker.joins_at.value_or(last), worker.dies_at.value_or(last)});
    if (worker.notice_at)
      last = std::max(last, *worker.notice_at + worker.grace.value_or(Duration{}));
  }
  for (const sim::Stream& stream : outcome.streams) last = std::max(last, stream.ended_at);
  return to_seconds(last) * 1.03;
}

class SvgTimeline {
 public:
  SvgTimeline(const sim::Scenario& scenario, const sim::Outcome& outcome)
      : scenario_(scenario), outcome_(outcome), end_(last_moment(scenario, outcome)) {}

  std::string draw() {
    const double bottom = y(scenario_.workers.size());
    add(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}">)",
        kWidth, bottom + 30);
    add(R"(<style>{}</style><rect width="100%" height="100%" fill="#fff"/>)", kStyle);
    text("title", 20, 28, render_totals(outcome_.totals));
    legend();
    axis(bottom);
    for (std::size_t w = 0; w < scenario_.workers.size(); ++w) draw_worker(w);
    for (const sim::Stream& stream : outcome_.streams) {
      const std::string tip =
          fmt::format("{} to {}: {}", scenario_.workers[stream.from].name,
                      scenario_.workers[stream.to].name, format_size(stream.bytes));
      bar("sending", stream.from, to_seconds(stream.began_at), to_seconds(stream.ended_at), 16,
          tip);
      bar("receiving", stream.to, to_seconds(stream.began_at), to_seconds(stream.ended_at), 10,
          tip);
    }
    add("</svg>");
    return std::move(svg_);
  }

 private:
  [[nodiscard]] double x(double seconds) const { return kLeft + (kRight - kLeft) * seconds / end_; }
  [[nodiscard]] static double y(std::size_t row) { return kTop + kRow * static_cast<double>(row); }

  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    svg_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void text(const char* style, double left, double baseline, std::string_view words) {
    add(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", style, left, baseline,
        escaped(words));
  }

  void box(const char* style, double left, double top, double width, double height,
           std::string_view tip = {}) {
    add(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"{})", style, left,
        top, width, height,
        tip.empty() ? "/>" : fmt::format("><title>{}</title></rect>", escaped(tip)));
  }

  void bar(const char* style, std::size_t row, double from, double to, double height,
           std::string_view tip = {}) {
    box(style, x(from), y(row) - height / 2, std::max(2.0, x(to) - x(from)), height, tip);
  }

  void legend() {
    double left = kLeft;
    for (const char* style : {"running", "noticed", "sending", "receiving", "deadline"}) {
      box(style, left, 44, 12, 12);
      text("", left + 18, 55, style);
      left += 100;
    }
  }

  void axis(double bottom) {
    double step = std::pow(10, std::floor(std::log10(end_ / 8)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if (end_ / step > 10) step *= factor;
    }
    for (int n = 0; n * step <= end_; ++n) {
      box("grid", x(n * step), kTop - kRow / 2, 1, bottom - kTop);
      text("tick", x(n * step), bottom + 6, fmt::format("{:g} s", n * step));
    }
  }

  void draw_worker(std::size_t w) {
    const sim::WorkerSpec& worker = scenario_.workers[w];
    const double baseline = y(w) + 4;
    text("name", kLeft - 10, baseline, worker.name);
    if (!worker.joins_at) return text("", kRight + 12, baseline, "never joins");
    const auto left_at = outcome_.workers[w].left_at;
    const double until = left_at ? to_seconds(*left_at) : end_;
    bar("running", w, to_seconds(*worker.joins_at), until, 4);

    const Status& status = outcome_.status;
    const auto drain = std::ranges::find(status.drains, worker.name, &DrainReport::worker);
    const auto survivor = std::ranges::find(status.workers, worker.name, &WorkerStatus::name);
    if (drain != status.drains.end()) {
      bar("noticed", w, drain->noticed_at, until, 16);
      if (drain->deadline) bar("deadline", w, *drain->deadline, *drain->deadline, 22);
      const bool lost = drain->lost_objects > 0;
      text(lost ? "lost" : "", kRight + 12, baseline,
           "saved " + format_size(drain->saved_bytes) +
               (lost ? ", lost " + format_size(drain->lost_bytes) : ""));
    } else if (survivor != status.workers.end()) {
      text("", kRight + 12, baseline,
           fmt::format("holds {} of {}", format_size(survivor->bytes),
                       format_size(survivor->memory)));
    } else {
      text("lost", kRight + 12, baseline, "dies without notice");
    }
  }

  const sim::Scenario& scenario_;
  const sim::Outcome& outcome_;
  double end_;
  std::string svg_;
};

}  // namespace

std::string draw_outcome(const sim::Scenario& scenario, const sim::Outcome& outcome) {
  return SvgTimeline(scenario, outcome).draw();
}

}  // namespace sluice::cli
