#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/logger.h"
#include "worker/notices/source.h"
#include "worker/notices/sources/kubernetes/api.h"

// The sources that follow the worker's own Pod and Node.
namespace sluice::notices::kubernetes {

struct Options {
  Server server;
  std::string namespace_name;
  std::string pod;
  // How long a node that shuts down is taken to wait for its pods.
  Duration shutdown_grace = kDefaultGrace;
  // As in NoticeOptions.
  std::optional<Duration> grace;
  Duration lead = kDefaultLead;
  Logger log;
};

[[nodiscard]] std::unique_ptr<Source> make_pod_source(const Options& options);

// It also knows the machine's id and zone.
[[nodiscard]] std::unique_ptr<Source> make_node_source(const Options& options);

// See Platform. The pod is read afresh, since SIGTERM can overtake its watch.
[[nodiscard]] std::optional<TimePoint> kill_time(const Options& options);
[[nodiscard]] std::optional<Duration> longest_notice(const Options& options);

}  // namespace sluice::notices::kubernetes
