#include "worker/notices/platform.h"

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"
#include "worker/notices/aws.h"
#include "worker/notices/signal.h"

namespace sluice::notices {
namespace {

constexpr Duration kDefaultGrace = std::chrono::seconds{30};
constexpr const char* kAwsEndpointVariable = "AWS_EC2_METADATA_SERVICE_ENDPOINT";

// The first line of a firmware table, in lower case. Empty if it cannot be read.
std::string firmware(const Evidence& evidence, const char* field) {
  std::ifstream file(evidence.root + "/sys/class/dmi/id/" + field);
  std::string line;
  std::getline(file, line);
  return to_lower(trim(line));
}

bool is_set(const Evidence& evidence, const char* variable) {
  return to_lower(trim(evidence.variable(variable))) == "true";
}

NoticeSource detect(const NoticeOptions& options, const Evidence& evidence) {
  const bool aws = !options.metadata_url.empty() ||
                   !evidence.variable(kAwsEndpointVariable).empty() ||
                   firmware(evidence, "sys_vendor") == "amazon ec2" ||       // Nitro
                   firmware(evidence, "bios_version").ends_with(".amazon");  // Xen
  return aws ? NoticeSource::aws : NoticeSource::signal;
}

std::string aws_url(const NoticeOptions& options, const Evidence& evidence) {
  if (!options.metadata_url.empty()) return options.metadata_url;
  if (std::string url = evidence.variable(kAwsEndpointVariable); !url.empty()) return url;
  const bool ipv6 = to_lower(evidence.variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE")) == "ipv6";
  return ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
}

// Null if the service may not be used.
std::unique_ptr<Source> aws_source(const NoticeOptions& options, const Evidence& evidence,
                                   const Logger& log) {
  if (options.metadata_url.empty() && is_set(evidence, "AWS_EC2_METADATA_DISABLED")) {
    log(LogLevel::warning, "cannot see notices from aws: AWS_EC2_METADATA_DISABLED is set");
    return nullptr;
  }
  const std::string url = aws_url(options, evidence);
  auto source =
      make_aws_source({.url = http::parse_base_url(url),
                       .allow_tokenless = !is_set(evidence, "AWS_EC2_METADATA_V1_DISABLED")});
  log(LogLevel::info, "watching for AWS spot notices at {}", url);
  return source;
}

}  // namespace

Evidence local_evidence() {
  return {.variable = [](const char* name) -> std::string {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
  }};
}

std::vector<std::unique_ptr<Source>> choose_sources(const NoticeOptions& options,
                                                    const Evidence& evidence, const Logger& log) {
  const Duration grace = options.grace.value_or(kDefaultGrace);
  if (grace < Duration::zero() || grace > kLongestDuration) {
    throw Error(Errc::invalid_argument, "the grace must be between zero and ten years");
  }
  if (options.source == NoticeSource::signal && !options.metadata_url.empty()) {
    throw Error(Errc::invalid_argument, "the notice source \"signal\" takes no metadata URL");
  }

  std::vector<std::unique_ptr<Source>> sources;
  const bool automatic = options.source == NoticeSource::automatic;
  if ((automatic ? detect(options, evidence) : options.source) == NoticeSource::aws) {
    if (auto source = aws_source(options, evidence, log)) sources.push_back(std::move(source));
  } else if (automatic) {
    log(LogLevel::warning, "this machine shows no known platform, so only SIGTERM is a notice");
  }
  sources.push_back(make_signal_source(SIGTERM, grace));
  log(LogLevel::info, "taking SIGTERM as a notice of {}", format_duration(grace));
  return sources;
}

}  // namespace sluice::notices
