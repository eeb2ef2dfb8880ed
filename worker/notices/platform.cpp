#include "worker/notices/platform.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"
#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/kubernetes/sources.h"
#include "worker/notices/sources/local.h"
#include "worker/notices/sources/slurm.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

// Azure often evicts within this time, and GKE ends a spot node's pods within that.
constexpr Duration kShortestOnAzure = 10s;
constexpr Duration kShortestOnGke = 15s;
constexpr const char* kAwsEndpoint = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
constexpr const char* kGcpHost = "GCE_METADATA_HOST";
constexpr const char* kKubernetesHost = "KUBERNETES_SERVICE_HOST";
constexpr const char* kServiceAccount = "/var/run/secrets/kubernetes.io/serviceaccount";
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
          "--instance-id ID --http-endpoint enabled --http-put-response-hop-limit 2; a pod can "
          "do without, by --notice-source kubernetes"},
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

// The settings that shape a source's warnings, for its scope.
std::string describe_lengths(const NoticeOptions& options) {
  return fmt::format("{} {}", options.grace ? options.grace->count() : -1,
                     options.lead ? options.lead->count() : -1);
}

Source& add_source(Platform& platform, std::unique_ptr<Source> source, std::string scope = {}) {
  source->traits().scope = std::move(scope);
  return *platform.sources.emplace_back(std::move(source));
}

void add_cloud(Platform& platform, const Cloud& cloud, const NoticeOptions& options,
               const SystemInfo& system_info, const Logger& log) {
  platform.names.emplace_back(cloud.name);
  platform.notice = cloud.notice.value_or(platform.notice);
  platform.shuts_down_unannounced = cloud.source == NoticeSource::gcp;
  if (options.metadata_url.empty() && system_info.is_on(cloud.disabled_by)) {
    add_source(platform,
               make_disabled_source(cloud.source_name, fmt::format("{} is set", cloud.disabled_by)))
        .traits()
        .remedy = fmt::format("unset {}, or give --metadata-url", cloud.disabled_by);
    return;
  }
  const std::string url = url_of(cloud, options, system_info);
  const CloudOptions chosen{.url = http::parse_base_url(url),
                            .grace = options.grace,
                            .lead = options.lead.value_or(kDefaultLead),
                            .acknowledge = options.acknowledge,
                            .allow_tokenless = !system_info.is_on(cloud.tokenless_disabled_by),
                            .log = log};
  const std::string scope = fmt::format("{} {} {} {}", cloud.name, url, chosen.allow_tokenless,
                                        describe_lengths(options));
  for (auto& source : cloud.make_sources(chosen)) {
    add_source(platform, std::move(source), scope).traits().remedy = cloud.remedy;
  }
  platform.identifiers.push_back(platform.sources.front().get());
  log(LogLevel::info, "watching for {} notices at {}", cloud.name, url);
}

// Throws Error if this process cannot name itself to the API server.
kubernetes::Options find_pod(const SystemInfo& system_info) {
  const std::string host = system_info.variable(kKubernetesHost);
  const std::string port = system_info.variable("KUBERNETES_SERVICE_PORT");
  kubernetes::Options pod{
      .server = {fmt::format(fmt::runtime(host.find(':') == std::string::npos ? "https://{}:{}"
                                                                              : "https://[{}]:{}"),
                             host, port.empty() ? "443" : port),
                 system_info.root + kServiceAccount},
      .pod = system_info.variable("POD_NAME")};
  if (!(std::ifstream(pod.server.account + "/namespace") >> pod.namespace_name)) {
    throw Error(Errc::refused, "the pod has no service account token");
  }
  if (pod.pod.empty()) pod.pod = system_info.variable("HOSTNAME");
  if (pod.pod.empty()) throw Error(Errc::refused, "neither POD_NAME nor HOSTNAME is set");
  return pod;
}

void add_kubernetes(Platform& platform, Duration shutdown_grace, const NoticeOptions& options,
                    const SystemInfo& system_info, const Logger& log) {
  kubernetes::Options pod;
  try {
    pod = find_pod(system_info);
  } catch (const Error& error) {
    // A pod that is given no token is not meant to use the API, unless this source was asked for.
    if (options.source != NoticeSource::kubernetes) {
      return log(LogLevel::warning, "not watching for Kubernetes notices: {}", error.what());
    }
    add_source(platform, make_disabled_source("kubernetes", error.what())).traits().remedy =
        "set automountServiceAccountToken to true, and POD_NAME to the pod's name";
    return;
  }
  pod.shutdown_grace = shutdown_grace;
  pod.grace = options.grace;
  pod.lead = options.lead.value_or(kDefaultLead);
  pod.log = log;
  const std::string scope =
      fmt::format("{} {}/{} {} {}", pod.server.url, pod.namespace_name, pod.pod,
                  pod.shutdown_grace.count(), describe_lengths(options));
  add_source(platform, kubernetes::make_pod_source(pod), scope);
  platform.identifiers.push_back(&add_source(platform, kubernetes::make_node_source(pod), scope));
  platform.kill_time = [pod] { return kubernetes::kill_time(pod); };
  platform.longest_notice = [pod] { return kubernetes::longest_notice(pod); };
  log(LogLevel::info, "watching pod {}/{} and its node at {}", printable(pod.namespace_name),
      printable(pod.pod), pod.server.url);
}

// The end of a run is the usual notice where there is no other.
void expect_end(Platform& platform, WallTime end, const NoticeOptions& options, const Logger& log) {
  const Duration left = time_until(end, "", wall_now());
  const Duration lead = options.lead.value_or(std::min(kDeadlineLead, left / 2));
  if (platform.sources.empty() && !options.grace) platform.notice = std::min(lead, left);
  log(LogLevel::info, "the deadline is in {}, and becomes a notice {} before it",
      format_duration(left), format_duration(lead));
}

void add_deadline(Platform& platform, WallTime end, const NoticeOptions& options,
                  const Logger& log) {
  expect_end(platform, end, options, log);
  add_source(platform, make_deadline_source(end, options.lead));
  platform.end_of_run = [end] { return end; };
}

void add_slurm(Platform& platform, const std::string& id, const NoticeOptions& options,
               const SystemInfo& system_info, const Logger& log) {
  platform.names.emplace_back("Slurm");
  const auto first_end = parse_unix_seconds(system_info.variable("SLURM_JOB_END_TIME"));
  const auto job = std::make_shared<SlurmJob>(id, first_end, log);
  platform.kill_time = [job] { return job->kill_time(); };
  if (options.deadline) return;
  if (first_end) expect_end(platform, *first_end, options, log);
  add_source(platform, make_slurm_source(job, options.lead, log),
             fmt::format("{} {} {} {}", system_info.variable("SLURM_CLUSTER_NAME"), id,
                         system_info.variable("SLURM_JOB_END_TIME"), describe_lengths(options)));
  platform.end_of_run = [job] { return job->end(); };
  log(LogLevel::info, "watching the end of Slurm job {}", printable(id));
}

void validate(const NoticeOptions& options, bool is_in_pod) {
  for (const auto& length : {options.grace, options.sigterm_grace, options.lead}) {
    if (length && (*length < Duration::zero() || *length > kLongestDuration)) {
      throw Error(Errc::invalid_argument, "grace and lead must be between zero and ten years");
    }
  }
  const bool is_kubernetes = options.source == NoticeSource::kubernetes;
  if ((is_kubernetes || options.source == NoticeSource::signal) && !options.metadata_url.empty()) {
    throw Error(Errc::invalid_argument,
                fmt::format("the notice source \"{}\" takes no metadata URL",
                            is_kubernetes ? "kubernetes" : "signal"));
  }
  if (is_kubernetes && !is_in_pod) {
    throw Error(
        Errc::invalid_argument,
        fmt::format("the notice source \"kubernetes\" works only in a pod, and {} is not set",
                    kKubernetesHost));
  }
}

}  // namespace

Platform find_platform(const NoticeOptions& options, const SystemInfo& system_info,
                       const Logger& log) {
  const bool is_in_pod = !system_info.variable(kKubernetesHost).empty();
  validate(options, is_in_pod);
  const Cloud* const cloud = find_cloud(options, system_info);
  // A cloud cuts a pod's notice short whether or not its metadata service is read.
  NoticeSource host = cloud != nullptr ? cloud->source : options.source;
  if (host == NoticeSource::kubernetes) host = detect(options, system_info);
  const bool is_on_gke = is_in_pod && host == NoticeSource::gcp;
  const Duration shutdown_grace =
      options.sigterm_grace.value_or(is_on_gke ? kShortestOnGke : kDefaultGrace);
  const Duration sigterm_grace =
      options.sigterm_grace.value_or(options.grace.value_or(shutdown_grace));

  Platform platform{.node = system_info.variable("SLURMD_NODENAME"),
                    .notice = options.grace.value_or(sigterm_grace),
                    .sigterm_grace = sigterm_grace};
  if (cloud != nullptr) add_cloud(platform, *cloud, options, system_info, log);
  if (is_in_pod) {
    platform.names.emplace_back("Kubernetes");
    platform.notice = std::min(platform.notice, sigterm_grace);
    if (options.source != NoticeSource::signal) {
      add_kubernetes(platform, shutdown_grace, options, system_info, log);
    }
  }
  if (const std::string job = system_info.variable("SLURM_JOB_ID"); !job.empty()) {
    add_slurm(platform, job, options, system_info, log);
  }
  if (options.deadline) {
    add_deadline(platform, std::chrono::floor<WallTime::duration>(*options.deadline), options, log);
  }
  if (!options.file.empty()) {
    add_source(platform, make_file_source(options.file, options.grace.value_or(kDefaultGrace)));
    log(LogLevel::info, "taking the file {} as a notice", printable(options.file));
  }
  if (platform.names.empty() && platform.sources.empty() &&
      options.source == NoticeSource::automatic) {
    log(LogLevel::warning, "this machine shows no known platform, so only signals are notices");
  }
  platform.shortest_notice =
      std::min({platform.notice, options.grace.value_or(kLongestDuration),
                host == NoticeSource::azure ? kShortestOnAzure : kLongestDuration,
                is_on_gke ? shutdown_grace : kLongestDuration});
  return platform;
}

void limit_notices(Platform& platform) {
  if (const auto longest = platform.longest_notice ? platform.longest_notice() : std::nullopt) {
    platform.notice = std::min(platform.notice, *longest);
    platform.shortest_notice = std::min(platform.shortest_notice, *longest);
  }
}

}  // namespace sluice::notices
