#include "worker/notices/sources/kubernetes/node.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <vector>

namespace sluice::notices::kubernetes {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAwsSpotNotice = 120s;
// Node names are used again, so an older event is about another machine.
constexpr auto kOldestInterruption = 10min;

constexpr std::array kKarpenterTaints{"karpenter.sh/disrupted", "karpenter.sh/disruption"};
// Each of these may be ordinary consolidation, or be taken back, or be days ahead.
constexpr std::array kRiskTaints{"ToBeDeletedByClusterAutoscaler",
                                 "aws-node-termination-handler/rebalance-recommendation",
                                 "aws-node-termination-handler/scheduled-maintenance"};

bool has_taint(const Object& node, std::string_view key) {
  return std::ranges::any_of(list_at(node.document, "/spec/taints"),
                             [&](const auto& taint) { return text_at(taint, "/key") == key; });
}

bool is_cordoned(const Object& node) {
  const auto* flag = value_at(node.document, "/spec/unschedulable");
  return flag != nullptr && *flag == true;
}

bool is_on(const Object& node, const std::string& cloud) {
  return text_at(node.document, "/spec/providerID").starts_with(cloud + "://");
}

// GKE dates only host maintenance. Its taint comes when it begins to end the pods.
std::optional<Warning> gke_warning(const Object& node, std::optional<Duration> grace,
                                   Duration lead) {
  const auto start = parse_unix_seconds(
      text_at(node.document, "/metadata/labels/cloud.google.com~1scheduled-maintenance-time"));
  const bool has_begun = has_taint(node, "cloud.google.com/impending-node-termination");
  if (start && *start > node.now()) {
    return Warning{.deadline = node.to_deadline(*start),
                   .whole_machine = true,
                   .lead = has_begun ? std::nullopt : std::optional(lead)};
  }
  if (has_begun) return undated_warning(grace);
  // The label is the start of a window, in which the maintenance may still be to come.
  return start ? std::optional(Warning{.whole_machine = true}) : std::nullopt;
}

// AKS copies Azure's scheduled events into conditions, with messages such as
// "Preempt Scheduled: Sat, 01 Aug 2026 05:41:02 GMT. For more information, see ...".
std::optional<Warning> aks_warning(const Object& node, const boost::json::value& condition,
                                   Duration lead) {
  constexpr std::array kTypes{"VMEventScheduled",   "PreemptionScheduled", "PreemptScheduled",
                              "TerminateScheduled", "RebootScheduled",     "RedeployScheduled"};
  const std::string type = text_at(condition, "/type");
  if (std::ranges::count(kTypes, type) == 0 || text_at(condition, "/status") != "True") {
    return std::nullopt;
  }
  std::string event;
  std::string status;
  std::string date;
  std::istringstream message(text_at(condition, "/message"));
  std::getline(message >> event >> status, date, '.');
  if (event == "Freeze") return std::nullopt;

  Warning warning{.whole_machine = true, .lead = lead, .event = event};
  const auto start = parse_date(date);
  const bool has_started = status.starts_with("Started");
  if (start || has_started) warning.deadline = node.to_deadline(start.value_or(node.now()));
  if (event == "Reboot" || event == "Redeploy") {
    if (has_started || precedes_boot(start.value_or(node.now()), node.now())) {
      warning.if_old = Warning::IfOld::hint;
    }
  } else if (!warning.deadline && (event == "Preempt" || type.starts_with("Preempt"))) {
    return undated_warning(std::nullopt);
  }
  return warning;
}

}  // namespace

std::string machine_of(const Object& node) {
  std::vector<std::string> parts;
  std::istringstream provider_id(text_at(node.document, "/spec/providerID"));
  for (std::string part; std::getline(provider_id, part, '/');) parts.push_back(part);

  std::string id;
  if (is_on(node, "aws")) {
    id = parts.back();  // aws:///ZONE/ID
  } else if (is_on(node, "azure")) {
    // azure:///.../virtualMachineScaleSets/SET/virtualMachines/3 is the VM named SET_3.
    const auto set = std::ranges::find(parts, "virtualMachineScaleSets");
    id = parts.end() - set == 4 ? set[1] + "_" + parts.back() : parts.back();
  } else if (is_on(node, "gce")) {
    id = text_at(node.document, "/metadata/annotations/container.googleapis.com~1instance_id");
  } else if (const auto dot = parts.empty() ? std::string::npos : parts.back().find(".i-");
             dot != std::string::npos) {
    id = parts.back().substr(dot + 1);  // Alibaba's is REGION.ID.
  }
  return id.empty() ? text_at(node.document, "/metadata/name") : id;
}

std::string zone_of(const Object& node) {
  std::string zone = text_at(node.document, "/metadata/labels/topology.kubernetes.io~1zone");
  if (!is_on(node, "azure")) return zone;
  // Azure's zone 2 is labelled "eastus-2". A bare number is a fault domain, and no zone.
  const auto dash = zone.rfind('-');
  return dash == std::string::npos ? "" : zone.substr(dash + 1);
}

std::optional<Warning> node_warning(const Object& node, std::optional<Duration> grace,
                                    Duration lead) {
  std::optional<Warning> earliest = gke_warning(node, grace, lead);
  if (has_taint(node, "aws-node-termination-handler/spot-itn")) {
    keep_earliest(earliest, undated_warning(kAwsSpotNotice));
  }
  if (has_taint(node, "aws-node-termination-handler/asg-lifecycle-termination")) {
    keep_earliest(earliest, undated_warning(grace));
  }
  for (const auto& condition : list_at(node.document, "/status/conditions")) {
    if (auto warning = aks_warning(node, condition, lead)) keep_earliest(earliest, *warning);
  }
  if (node.is_deleted || is_cordoned(node) || is_disrupted_by_karpenter(node) ||
      std::ranges::any_of(kRiskTaints, std::bind_front(has_taint, std::cref(node)))) {
    keep_earliest(earliest, {.whole_machine = true});
  }
  return earliest;
}

bool is_disrupted_by_karpenter(const Object& node) {
  return std::ranges::any_of(kKarpenterTaints, std::bind_front(has_taint, std::cref(node)));
}

std::optional<Warning> interruption_warning(const Object& node, const Object& events) {
  const auto length = std::chrono::floor<WallTime::duration>(
      is_on(node, "azure") || is_on(node, "gce") ? kDefaultGrace : kAwsSpotNotice);
  std::optional<Warning> earliest;
  for (const auto& event : list_at(events.document, "/items")) {
    const auto at = parse_date(text_at(event, "/metadata/creationTimestamp"));
    if (at && events.now() - *at < kOldestInterruption && !precedes_boot(*at, events.now())) {
      keep_earliest(earliest,
                    {.deadline = events.to_deadline(*at + length), .whole_machine = true});
    }
  }
  return earliest;
}

}  // namespace sluice::notices::kubernetes
