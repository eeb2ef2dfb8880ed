#include "worker/notices/platform.h"

#include <algorithm>
#include <array>
#include <csignal>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"
#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/local.h"
#include "worker/notices/sources/signal.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr Duration kDeadlineLead = 15min;
// Azure often evicts within this time, and GKE ends a spot node's pods within that.
constexpr Duration kShortestOnAzure = 10s;
constexpr Duration kShortestOnGke = 15s;
constexpr const char* kAwsEndpoint = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
constexpr const char* kGcpHost = "GCE_METADATA_HOST";
// Tells Azure from any other host of Hyper-V.
constexpr std::string_view kAzureAssetTag = "7783-7084-3265-9085-8269-3286-77";

struct Cloud {
  NoticeSource source;
  const char* name;
  const char* source_name;
  const char* url;
  // The length of a spot notice. Empty if it depends on how the VM was set up.
  std::optional<Duration> notice;
  // The vendor's variables that forbid all requests, and requests without a token.
  const char* disabled_by;
  const char* tokenless_disabled_by;
  Sources (*make_sources)(const CloudOptions&);
  const char* remedy;
};

constexpr std::array kClouds{
    Cloud{NoticeSource::aws, "AWS", "aws", "http://169.254.169.254", 120s,
          "AWS_EC2_METADATA_DISABLED", "AWS_EC2_METADATA_V1_DISABLED", make_aws_sources,
          "in a container, IMDSv2 needs a hop limit of 2: aws ec2 modify-instance-metadata-options "
          "--instance-id ID --http-endpoint enabled --http-put-response-hop-limit 2"},
    Cloud{NoticeSource::gcp, "GCP", "gcp", "http://169.254.169.254", std::nullopt, "NO_GCE_CHECK",
          nullptr, make_gcp_sources,
          "allow HTTP to the metadata server; a GKE pod with Workload Identity reaches the node's "
          "own only with hostNetwork: true"},
    Cloud{NoticeSource::azure, "Azure", "azure", "http://169.254.169.254", 30s, nullptr, nullptr,
          make_azure_sources,
          "the first request can take two minutes to switch Scheduled Events on, so try again; "
          "requests must come from the VM's primary address, at most 5 a second"},
    Cloud{NoticeSource::alibaba, "Alibaba Cloud", "alibaba", "http://100.100.100.200", 5min,
          "ALIBABA_CLOUD_ECS_METADATA_DISABLED", "ALIBABA_CLOUD_IMDSV1_DISABLED",
          make_alibaba_sources,
          "set the instance's HttpEndpoint to enabled, and allow HTTP to the metadata service"},
};

// The firmware comes first, because credential helpers set the vendors' variables elsewhere too.
NoticeSource detect(const NoticeOptions& options, const SystemInfo& system_info) {
  const std::string product = system_info.firmware("product_name");
  if (system_info.firmware("sys_vendor") == "amazon ec2" ||         // Nitro
      system_info.firmware("bios_version").ends_with(".amazon")) {  // Xen
    return NoticeSource::aws;
  }
  if (product == "google compute engine") return NoticeSource::gcp;
  if (system_info.firmware("chassis_asset_tag") == kAzureAssetTag) return NoticeSource::azure;
  if (product == "alibaba cloud ecs") return NoticeSource::alibaba;
  if (!system_info.variable(kAwsEndpoint).empty()) return NoticeSource::aws;
  if (!system_info.variable(kGcpHost).empty()) return NoticeSource::gcp;
  return options.metadata_url.empty() ? NoticeSource::signal : NoticeSource::aws;
}

// Null if there is none.
const Cloud* find_cloud(const NoticeOptions& options, const SystemInfo& system_info) {
  const bool automatic = options.source == NoticeSource::automatic;
  const auto* found = std::ranges::find(
      kClouds, automatic ? detect(options, system_info) : options.source, &Cloud::source);
  return found != kClouds.end() ? found : nullptr;
}

std::string url_of(const Cloud& cloud, const NoticeOptions& options,
                   const SystemInfo& system_info) {
  if (!options.metadata_url.empty()) return options.metadata_url;
  if (cloud.source == NoticeSource::aws) {
    if (std::string url = system_info.variable(kAwsEndpoint); !url.empty()) return url;
    const std::string mode = system_info.variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
    if (to_lower(mode) == "ipv6") return "http://[fd00:ec2::254]";
  } else if (cloud.source == NoticeSource::gcp) {
    if (const std::string host = system_info.variable(kGcpHost); !host.empty())
      return "http://" + host;
  }
  return cloud.url;
}

void add_cloud(Platform& platform, const Cloud& cloud, const NoticeOptions& options,
               const SystemInfo& system_info, const Logger& log) {
  platform.names.emplace_back(cloud.name);
  platform.notice = cloud.notice.value_or(platform.notice);
  if (options.metadata_url.empty() && system_info.is_on(cloud.disabled_by)) {
    platform.sources.push_back(
        make_disabled_source(cloud.source_name, fmt::format("{} is set", cloud.disabled_by)));
    platform.remedy = fmt::format("unset {}, or give --metadata-url", cloud.disabled_by);
    return;
  }
  const std::string url = url_of(cloud, options, system_info);
  CloudOptions chosen{.url = http::parse_base_url(url),
                      .grace = options.grace,
                      .acknowledge = options.acknowledge,
                      .allow_tokenless = !system_info.is_on(cloud.tokenless_disabled_by),
                      .log = log};
  chosen.lead = options.lead.value_or(chosen.lead);
  platform.sources = cloud.make_sources(chosen);
  platform.remedy = cloud.remedy;
  log(LogLevel::info, "watching for {} notices at {}", cloud.name, url);
}

std::optional<WallTime> known_deadline(const NoticeOptions& options,
                                       const SystemInfo& system_info) {
  if (options.deadline) return std::chrono::floor<WallTime::duration>(*options.deadline);
  return parse_unix_seconds(system_info.variable("SLURM_JOB_END_TIME"));
}

void add_deadline(Platform& platform, WallTime deadline, const NoticeOptions& options,
                  const Logger& log) {
  // A leaver receives no data, so the lead is capped to keep a short job from being a leaver from
  // its start.
  const Duration left = time_until(deadline, "", wall_now());
  const Duration lead = options.lead.value_or(std::min(kDeadlineLead, left / 2));
  if (platform.sources.empty() && !options.grace) platform.notice = std::min(lead, left);
  platform.sources.push_back(
      make_deadline_source(options.deadline ? "deadline" : "slurm", deadline, lead));
  log(LogLevel::info, "the deadline is in {}, and becomes a notice {} before it",
      format_duration(left), format_duration(lead));
}

void validate(const NoticeOptions& options) {
  for (const auto& length : {options.grace, options.lead}) {
    if (length && (*length < Duration::zero() || *length > kLongestDuration)) {
      throw Error(Errc::invalid_argument, "grace and lead must be between zero and ten years");
    }
  }
  if (options.source == NoticeSource::signal && !options.metadata_url.empty()) {
    throw Error(Errc::invalid_argument, "the notice source \"signal\" takes no metadata URL");
  }
}

}  // namespace

Platform find_platform(const NoticeOptions& options, const SystemInfo& system_info,
                       const Logger& log) {
  validate(options);
  const Duration grace = options.grace.value_or(kDefaultGrace);
  Platform platform{.node = system_info.variable("SLURMD_NODENAME"), .notice = grace};
  const Cloud* const cloud = find_cloud(options, system_info);
  if (cloud != nullptr) add_cloud(platform, *cloud, options, system_info, log);
  const auto is_on = [&](NoticeSource source) {
    return cloud != nullptr && cloud->source == source;
  };
  Duration shortest = is_on(NoticeSource::azure) ? kShortestOnAzure : kLongestDuration;
  if (!system_info.variable("KUBERNETES_SERVICE_HOST").empty()) {
    platform.names.emplace_back("Kubernetes");
    platform.notice = std::min(platform.notice, grace);
    if (is_on(NoticeSource::gcp)) shortest = kShortestOnGke;
  }
  if (!system_info.variable("SLURM_JOB_ID").empty()) platform.names.emplace_back("Slurm");
  if (const auto deadline = known_deadline(options, system_info)) {
    add_deadline(platform, *deadline, options, log);
  }
  if (!options.file.empty()) {
    platform.sources.push_back(make_file_source(options.file, grace));
    log(LogLevel::info, "taking the file {} as a notice", printable(options.file));
  }
  if (platform.names.empty() && platform.sources.empty() &&
      options.source == NoticeSource::automatic) {
    log(LogLevel::warning, "this machine shows no known platform, so only signals are notices");
  }
  platform.shortest_notice =
      std::min({shortest, platform.notice, options.grace.value_or(shortest)});
  return platform;
}

std::string read_machine_id(const Platform& platform) {
  const std::string id = platform.sources.empty() ? "" : platform.sources.front()->machine_id();
  return id.empty() ? platform.node : id;
}

std::string read_zone(const Platform& platform) {
  return platform.sources.empty() ? "" : platform.sources.front()->zone();
}

Sources catch_signals(const NoticeOptions& options, const SystemInfo& system_info,
                      const Logger& log) {
  const Duration grace = options.grace.value_or(kDefaultGrace);
  // By default, GCP gives notice by shutting the system down.
  const Cloud* cloud = find_cloud(options, system_info);
  const bool at_once = cloud != nullptr && cloud->source == NoticeSource::gcp && !options.grace;
  Sources sources;
  sources.push_back(make_signal_source(SIGTERM, [grace, at_once] {
    return Warning{.deadline = TimePoint::clock::now() + grace, .at_once = at_once};
  }));
  log(LogLevel::info, "taking SIGTERM as a notice of {}", format_duration(grace));
  if (options.signal.value_or(SIGTERM) == SIGTERM) return sources;

  // Slurm's advance signal announces the job's end. If the signal comes long before that end, it
  // has another cause, and the grace applies.
  const Duration longest = options.grace.value_or(kDeadlineLead);
  const auto end = known_deadline(options, system_info);
  sources.push_back(make_signal_source(*options.signal, [grace, longest, end] {
    const Duration left = end ? time_until(*end, "", wall_now()) : Duration::max();
    return Warning{.deadline = TimePoint::clock::now() + (left <= longest ? left : grace),
                   .firm = left <= longest};
  }));
  log(LogLevel::info, "taking signal {} as a notice too", *options.signal);
  return sources;
}

}  // namespace sluice::notices
