#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "sluice/fleet.h"
#include "sluice/log.h"
#include "sluice/policy.h"
#include "sluice/status.h"
#include "sluice/types.h"

namespace sluice {

struct CoordinatorOptions {
  Endpoint listen;
  Security security;
  Policy policy;
  // The machine that the coordinator runs on. A notice for that machine ends all holds.
  std::string machine_id;
  // The folder of the journal, which a restarted coordinator continues. If empty, none is kept.
  std::string state_dir;
  FleetOptions fleet;
  // Without one, no machine is ever launched or terminated.
  std::optional<ProviderOptions> provider;
  LogSink log;
  // Called when a drain's outcome changes, on the coordinator's thread. It must not block.
  std::function<void(const DrainReport&)> on_report;
  // Called when a worker has gone with tasks running. The rules of `on_report` apply.
  std::function<void(const LostTasks&)> on_lost_tasks;
  // Called with each decision, which then does not go to `log`. The rules of `on_report` apply.
  std::function<void(const Decision&)> on_decision;
  // Serves the live page, /metrics, /healthz and /api/status here. The options below need it.
  std::optional<Endpoint> http;
  // Holds a token that opens those read-only routes and nothing else. The secret opens them too,
  // with a warning in the log.
  std::string http_token_file;
  // A certificate chain and its unencrypted key, in PEM format, which turn on HTTPS. They are read
  // again when they change.
  std::string http_cert_file;
  std::string http_key_file;
};

// Keeps the list of workers and the directory of keys, and runs every drain, on a thread of its
// own. Use a Client on `endpoint()` to store objects, start drains and read the status.
class Coordinator {
 public:
  // Listens before it returns. Throws Error if it cannot, or if an option is invalid.
  explicit Coordinator(const CoordinatorOptions& options);
  ~Coordinator();

  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  // Where it listens, with the port that it was given.
  [[nodiscard]] Endpoint endpoint() const;
  // Where the HTTP server listens, if the `http` option was set.
  [[nodiscard]] std::optional<Endpoint> http_endpoint() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
