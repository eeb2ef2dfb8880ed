#include "worker/notices/platform.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/format.h"
#include "cli/doctor/findings.h"
#include "sluice/error.h"
#include "worker/notices/identity.h"

namespace sluice::cli {
namespace {

using Severity = Finding::Severity;

Finding describe(const notices::Platform& platform, const NoticeOptions& options) {
  if (!platform.names.empty()) {
    return {Severity::ok, "platform", fmt::to_string(fmt::join(platform.names, ", "))};
  }
  if (!platform.sources.empty() || options.source == NoticeSource::signal) {
    return {Severity::ok, "platform", "none, besides the sources that are set"};
  }
  return {Severity::warning, "platform", "none is known, so only signals are notices",
          "on a cloud, name it with --notice-source; elsewhere, see --notice-file and --deadline"};
}

std::string describe(const std::optional<notices::Warning>& warning) {
  if (!warning) return "readable, with no notice";
  if (!warning->deadline) return "readable, with a risk hint";
  const Duration left = std::max(*warning->deadline - TimePoint::clock::now(), Duration::zero());
  return "readable, with a deadline in " + format_duration(left);
}

Finding check(notices::Source& source) {
  const std::string& name = source.traits().name;
  try {
    return {Severity::ok, "source", fmt::format("{}: {}", name, describe(source.read({})))};
  } catch (const Error& error) {
    return {Severity::failed, "source",
            fmt::format("cannot see notices from {}: {}", name, error.what()),
            source.traits().remedy};
  }
}

}  // namespace

Machine check_platform(const NoticeOptions& options, Findings& findings) {
  notices::Platform platform = notices::find_platform(options, notices::local_system_info(), {});
  notices::limit_notices(platform);
  findings.push_back(describe(platform, options));
  const bool has_notice = findings.back().severity == Severity::ok;
  for (const auto& source : platform.sources) findings.push_back(check(*source));

  Machine machine{.notice = platform.notice, .gets_notice = has_notice || options.grace};
  try {
    machine.id = notices::read_identity(platform, {}, {}).machine;
    if (!machine.id.empty()) findings.push_back({Severity::ok, "machine", machine.id});
  } catch (const Error& error) {
    findings.push_back({Severity::warning, "machine", fmt::format("no id: {}", error.what()),
                        "give --machine-id, or its workers may drain to each other"});
  }
  return machine;
}

}  // namespace sluice::cli
