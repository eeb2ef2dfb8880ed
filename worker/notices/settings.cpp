#include "worker/notices/settings.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "sluice/error.h"
#include "worker/notices/dates.h"

namespace sluice::notices {
namespace {

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

template <typename Value>
Value choose(std::string_view text, const Choices<Value>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (to_lower(name) == to_lower(text)) return value;
    names.push_back(name);
  }
  throw Error(Errc::invalid_argument,
              fmt::format("\"{}\" is not one of {}{}", printable(text), fmt::join(names, ", "),
                          did_you_mean(text, names)));
}

NoticeSource parse_source(std::string_view text) {
  return choose<NoticeSource>(trim(text), {{"auto", NoticeSource::automatic},
                                           {"aws", NoticeSource::aws},
                                           {"gcp", NoticeSource::gcp},
                                           {"azure", NoticeSource::azure},
                                           {"alibaba", NoticeSource::alibaba},
                                           {"signal", NoticeSource::signal}});
}

// Takes "USR1", "SIGUSR1" and "10", as sbatch does.
int parse_signal(std::string_view text) {
  const Choices<int> signals{{"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"HUP", SIGHUP},
                             {"QUIT", SIGQUIT}, {"URG", SIGURG},   {"XCPU", SIGXCPU},
                             {"TERM", SIGTERM}};
  text = trim(text);
  for (const auto& [name, number] : signals) {
    if (text == std::to_string(number)) return number;
  }
  if (to_lower(text).starts_with("sig")) text.remove_prefix(3);
  return choose(text, signals);
}

using Text = std::string_view;

constexpr std::array kSettings{
    Setting{"notice_source", "SOURCE", "auto (default), aws, gcp, azure, alibaba or signal",
            [](Text text, NoticeOptions& out) { out.source = parse_source(text); }},
    Setting{"metadata_url", "URL", "Replaces the platform's metadata address",
            [](Text text, NoticeOptions& out) { out.metadata_url = text; }},
    Setting{"grace", "DURATION", "The length of a notice that has no time (default: 30s)",
            [](Text text, NoticeOptions& out) { out.grace = parse_duration(text); }},
    Setting{"notice_signal", "SIGNAL", "One more signal that is a notice, such as USR1",
            [](Text text, NoticeOptions& out) { out.signal = parse_signal(text); }},
    Setting{"notice_file", "FILE", "A file whose presence is a notice; it may hold a time",
            [](Text text, NoticeOptions& out) { out.file = text; }},
    Setting{"deadline", "TIME", "When to be gone: a date, Unix seconds, or a duration from now",
            [](Text text, NoticeOptions& out) { out.deadline = parse_moment(text, wall_now()); }},
    Setting{"lead", "DURATION", "How long before it a distant deadline becomes a notice",
            [](Text text, NoticeOptions& out) { out.lead = parse_duration(text); }},
    Setting{"drain_on_risk", "", "Leave at a risk hint, such as AWS's rebalance recommendation",
            [](Text text, NoticeOptions& out) { out.drain_on_risk = parse_bool(text); }},
    Setting{"acknowledge", "", "Let Azure start an event once every VM that it lists is drained",
            [](Text text, NoticeOptions& out) { out.acknowledge = parse_bool(text); }},
};

const Setting& find_setting(const std::string& name) {
  std::vector<std::string> names;
  for (const Setting& setting : kSettings) {
    if (setting.name == name) return setting;
    names.emplace_back(setting.name);
  }
  throw Error(Errc::invalid_argument, "no such notice setting" + did_you_mean(name, names));
}

}  // namespace

std::span<const Setting> settings() { return kSettings; }

NoticeOptions read_settings(const std::map<std::string, std::string>& texts) {
  NoticeOptions options;
  for (const auto& [name, text] : texts) {
    try {
      find_setting(name).read(text, options);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {}", printable(name), error.what()));
    }
  }
  return options;
}

}  // namespace sluice::notices
