#include "worker/notices/settings.h"

#include <array>
#include <csignal>
#include <utility>

#include "base/text.h"
#include "base/units.h"
#include "worker/notices/dates.h"

namespace sluice::notices {
namespace {

NoticeSource parse_source(std::string_view text) {
  return one_of<NoticeSource>({{"auto", NoticeSource::automatic},
                               {"aws", NoticeSource::aws},
                               {"gcp", NoticeSource::gcp},
                               {"azure", NoticeSource::azure},
                               {"alibaba", NoticeSource::alibaba},
                               {"kubernetes", NoticeSource::kubernetes},
                               {"signal", NoticeSource::signal}})(text);
}

// Takes "USR1", "SIGUSR1" and "10", as sbatch does.
int parse_signal(std::string_view text) {
  const std::initializer_list<std::pair<const char*, int>> signals{
      {"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"HUP", SIGHUP},  {"QUIT", SIGQUIT},
      {"URG", SIGURG},   {"XCPU", SIGXCPU}, {"TERM", SIGTERM}};
  text = trim(text);
  for (const auto& [name, number] : signals) {
    if (text == std::to_string(number)) return number;
  }
  if (to_lower(text).starts_with("sig")) text.remove_prefix(3);
  return one_of(signals)(text);
}

using Text = std::string_view;
using Row = Setting<NoticeOptions>;

constexpr std::array kSettings{
    Row{"notice_source", "SOURCE", "auto (default), aws, gcp, azure, alibaba, kubernetes or signal",
        [](Text text, NoticeOptions& out) { out.source = parse_source(text); }},
    Row{"metadata_url", "URL", "Replaces the platform's metadata address",
        [](Text text, NoticeOptions& out) { out.metadata_url = text; }},
    Row{"grace", "DURATION", "The length of a notice that has no time (default: 30s)",
        [](Text text, NoticeOptions& out) { out.grace = parse_duration(text); }},
    Row{"sigterm_grace", "DURATION", "The length of SIGTERM (default: --grace, or the platform's)",
        [](Text text, NoticeOptions& out) { out.sigterm_grace = parse_duration(text); }},
    Row{"notice_signal", "SIGNAL", "One more signal that is a notice, such as USR1",
        [](Text text, NoticeOptions& out) { out.signal = parse_signal(text); }},
    Row{"notice_file", "FILE", "A file whose presence is a notice; it may hold a time",
        [](Text text, NoticeOptions& out) { out.file = text; }},
    Row{"deadline", "TIME", "When to be gone: a date, Unix seconds, or a duration from now",
        [](Text text, NoticeOptions& out) { out.deadline = parse_moment(text, wall_now()); }},
    Row{"lead", "DURATION", "How long before it a distant deadline becomes a notice",
        [](Text text, NoticeOptions& out) { out.lead = parse_duration(text); }},
    Row{"drain_on_risk", "", "Leave at a risk hint, such as AWS's rebalance recommendation",
        [](Text text, NoticeOptions& out) { out.drain_on_risk = parse_bool(text); }},
    Row{"acknowledge", "", "Let Azure start an event once every VM that it lists is drained",
        [](Text text, NoticeOptions& out) { out.acknowledge = parse_bool(text); }},
};

}  // namespace

std::span<const Setting<NoticeOptions>> settings() { return kSettings; }

}  // namespace sluice::notices
