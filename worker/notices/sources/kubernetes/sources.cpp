#include "worker/notices/sources/kubernetes/sources.h"

#include <utility>

#include <fmt/core.h>

#include "base/format.h"
#include "sluice/error.h"
#include "worker/notices/sources/kubernetes/node.h"
#include "worker/notices/sources/kubernetes/pod.h"

namespace sluice::notices::kubernetes {
namespace {

using namespace std::chrono_literals;

constexpr const char* kNodes = "/api/v1/nodes";
// A notice by SIGTERM, or the worker's start, waits for the answer.
constexpr Duration kUrgentTimeout = 1s;
// A quiet watch still gives a reading this often, by which a dated event becomes a notice.
constexpr Duration kQuietReading = 1s;

Source::Traits traits_for(std::string name, bool withdraws, std::string remedy) {
  return {.name = std::move(name),
          .interval = 100ms,
          .withdraws = withdraws,
          .longest_wait = kQuietReading,
          // Every pod of the cluster asks the same server, which may be failing from load.
          .longest_backoff = 15s,
          .remedy = std::move(remedy)};
}

std::string pods_of(const Options& options) {
  return fmt::format("/api/v1/namespaces/{}/pods", options.namespace_name);
}

Object get_pod(const Options& options, Duration timeout, const std::stop_token& stop) {
  return get(options.server, pods_of(options) + "/" + options.pod, timeout, stop);
}

std::string find_node(const Options& options, const std::stop_token& stop) {
  std::string name = text_at(get_pod(options, kRequestTimeout, stop).document, "/spec/nodeName");
  if (name.empty()) throw Error(Errc::not_found, fmt::format("pod {} is on no node", options.pod));
  return name;
}

class PodSource final : public Source {
 public:
  explicit PodSource(const Options& options)
      : Source(traits_for("kubernetes", false,
                          "the pod must reach the API server, its service account must be able to "
                          "get and watch pods, and POD_NAME must be set if its host name is not "
                          "its name. SIGTERM is a notice meanwhile")),
        watch_(options.server, pods_of(options), options.pod),
        shutdown_grace_(options.shutdown_grace) {}

  std::optional<Warning> read(const std::stop_token& stop) override {
    return pod_warning(watch_.next(kQuietReading, stop), shutdown_grace_);
  }

 private:
  Watch watch_;
  Duration shutdown_grace_;
};

class NodeSource final : public Source {
 public:
  explicit NodeSource(Options options)
      : Source(traits_for("kubernetes-node", true,
                          "the pod must reach the API server, and its service account must be able "
                          "to get pods, and to get and watch nodes")),
        options_(std::move(options)) {}

  std::optional<Warning> read(const std::stop_token& stop) override {
    if (!watch_) watch_.emplace(options_.server, kNodes, find_node(options_, stop));
    const Object& node = watch_->next(kQuietReading, stop);
    if (!is_disrupted_by_karpenter(node)) {
      interruption_.reset();
    } else if (!interruption_ && TimePoint::clock::now() >= ask_for_events_at_) {
      find_interruption(node, stop);
    }
    std::optional<Warning> warning = node_warning(node, options_.grace, options_.lead);
    if (interruption_) keep_earliest(warning, *interruption_);
    return warning;
  }

  std::string machine_id(const std::stop_token& stop) override {
    std::string name = find_node(options_, stop);
    try {
      const Object node =
          get(options_.server, fmt::format("{}/{}", kNodes, name), kRequestTimeout, stop);
      zone_ = zone_of(node);
      return machine_of(node);
    } catch (const Error& error) {
      // The owner of a namespace cannot grant access to nodes. The name still tells which workers
      // share a machine.
      if (error.code() != Errc::refused) throw;
      return name;
    }
  }

  std::string zone(const std::stop_token& /*stop*/) override { return zone_; }

 private:
  // The events of a Node are in the namespace "default". Without them, the taint is still a hint.
  void find_interruption(const Object& node, const std::stop_token& stop) try {
    ask_for_events_at_ = TimePoint::clock::now() + kAskForEventsEvery;
    const std::string path = fmt::format(
        "/api/v1/namespaces/default/events"
        "?fieldSelector=reason%3DSpotInterrupted,involvedObject.name%3D{}",
        text_at(node.document, "/metadata/name"));
    interruption_ = interruption_warning(node, get(options_.server, path, kRequestTimeout, stop));
  } catch (const Error& error) {
    if (stop.stop_requested() || std::exchange(has_warned_of_events_, true)) return;
    options_.log(LogLevel::warning, "cannot tell whether Karpenter's taint is an interruption: {}",
                 printable(error.what()));
  }

  static constexpr Duration kAskForEventsEvery = 5s;

  const Options options_;
  std::optional<Watch> watch_;
  std::optional<Warning> interruption_;
  TimePoint ask_for_events_at_;
  bool has_warned_of_events_ = false;
  // As of the latest `machine_id`.
  std::string zone_;
};

}  // namespace

std::unique_ptr<Source> make_pod_source(const Options& options) {
  return std::make_unique<PodSource>(options);
}

std::unique_ptr<Source> make_node_source(const Options& options) {
  return std::make_unique<NodeSource>(options);
}

std::optional<TimePoint> kill_time(const Options& options) try {
  return deletion_deadline(get_pod(options, kUrgentTimeout, {}));
} catch (const Error&) {
  return std::nullopt;  // The pod's source reports that.
}

std::optional<Duration> longest_notice(const Options& options) try {
  return own_grace(get_pod(options, kUrgentTimeout, {}));
} catch (const Error&) {
  return std::nullopt;  // The pod's source reports that.
}

}  // namespace sluice::notices::kubernetes
