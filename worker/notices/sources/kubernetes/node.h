#pragma once

#include <optional>
#include <string>

#include "worker/notices/source.h"
#include "worker/notices/sources/kubernetes/api.h"

// What a Node says about its machine, and what the clouds' controllers write on it.
namespace sluice::notices::kubernetes {

// The id and the zone as the cloud's metadata service gives them, so that workers agree whichever
// they have asked. On an unknown cloud, the id is the node's name.
[[nodiscard]] std::string machine_of(const Object& node);
[[nodiscard]] std::string zone_of(const Object& node);

// `grace` and `lead` are as in NoticeOptions.
[[nodiscard]] std::optional<Warning> node_warning(const Object& node, std::optional<Duration> grace,
                                                  Duration lead);

// Karpenter marks a spot interruption as it does a consolidation. Only an event tells them apart.
[[nodiscard]] bool is_disrupted_by_karpenter(const Object& node);

// The notice for a list of the node's SpotInterrupted events, if one is recent.
[[nodiscard]] std::optional<Warning> interruption_warning(const Object& node, const Object& events);

}  // namespace sluice::notices::kubernetes
