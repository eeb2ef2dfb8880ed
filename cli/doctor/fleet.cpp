#include <algorithm>
#include <future>

#include <fmt/core.h>

#include "base/format.h"
#include "base/machine_id.h"
#include "base/settings.h"
#include "cli/doctor/findings.h"
#include "cli/render.h"
#include "coordinator/core/drain/forecast.h"
#include "sluice/client.h"
#include "transfer/data/engine.h"
#include "transfer/rpc/session.h"

namespace sluice::cli {
namespace {

using namespace std::chrono_literals;
using Severity = Finding::Severity;

constexpr std::size_t kMostPeers = 8;
constexpr std::uint64_t kEndlessRoom = std::uint64_t{1} << 50U;
constexpr Duration kProbeLength = 300ms;
constexpr Duration kLongestProbe = 5s;

// Probes with an engine that holds no objects, and takes none.
class Prober final : transfer::ObjectSource, transfer::ObjectSink {
 public:
  explicit Prober(const Security& security) : engine_({.security = security}, *this, *this) {}

  std::optional<ProbeResult> probe(const Endpoint& peer) {
    const auto result = std::make_shared<std::promise<std::optional<ProbeResult>>>();
    auto future = result->get_future();
    engine_.probe(peer, kProbeLength, UINT64_MAX,
                  [result](auto measured) { result->set_value(measured); });
    if (future.wait_for(kLongestProbe) != std::future_status::ready) return std::nullopt;
    return future.get();
  }

 private:
  std::optional<transfer::Payload> open(const ObjectRef& /*object*/) override { return {}; }
  std::optional<transfer::Slot> reserve(const ObjectInfo& /*object*/,
                                        transfer::Origin /*origin*/) override {
    return {};
  }
  void commit(std::vector<transfer::Slot> /*slots*/, transfer::Origin /*origin*/) override {}

  transfer::Engine engine_;
};

std::uint64_t room_of(const WorkerStatus& worker) {
  return worker.memory - std::min(worker.memory, worker.bytes + worker.reserved);
}

bool runs_on(const WorkerStatus& worker, const Machine& machine) {
  return is_same_machine(worker.machine, machine.id);
}

// The workers elsewhere that have the most room.
std::vector<WorkerStatus> choose_peers(std::vector<WorkerStatus> workers, const Machine& machine) {
  std::erase_if(workers, [&](const WorkerStatus& worker) {
    return worker.bucket || runs_on(worker, machine);
  });
  std::ranges::sort(workers, std::greater{}, room_of);
  workers.resize(std::min(workers.size(), kMostPeers));
  return workers;
}

control::Inspection inspect(const Endpoint& coordinator, const Security& security,
                            const std::vector<WorkerStatus>& peers) {
  control::Inspect request;
  for (const WorkerStatus& peer : peers) request.workers.push_back(peer.name);
  control::Session session(coordinator, security);
  return session.call<control::Inspection>(request);
}

std::vector<core::Prospect> measure(const std::vector<WorkerStatus>& peers,
                                    const std::vector<Endpoint>& addresses,
                                    const Security& security, Findings& findings) {
  Prober prober(security);
  std::vector<core::Prospect> prospects;
  for (std::size_t i = 0; i < peers.size(); ++i) {
    const std::string peer = peers[i].name + " at " + format_endpoint(addresses.at(i));
    const auto path = prober.probe(addresses.at(i));
    if (!path) {
      findings.push_back({Severity::failed, "peer", peer + " cannot be reached",
                          "open that port to this machine, or correct the worker's --listen and "
                          "--advertise"});
      continue;
    }
    prospects.push_back({*path, room_of(peers[i])});
    const double rate = static_cast<double>(path->bulk.bytes) / to_seconds(path->bulk.elapsed);
    findings.push_back({Severity::ok, "peer",
                        fmt::format("{}: {}, with room for {}", peer, format_rate(rate),
                                    format_size(prospects.back().room))});
  }
  return prospects;
}

Finding forecast(const Policy& policy, const Machine& machine, const Status& status,
                 std::vector<core::Prospect> prospects) {
  const std::uint64_t savable = core::savable_bytes(policy, machine.notice, prospects);
  for (core::Prospect& prospect : prospects) prospect.room = kEndlessRoom;
  const std::uint64_t by_link = core::savable_bytes(policy, machine.notice, prospects);
  std::uint64_t held = 0;
  for (const WorkerStatus& worker : status.workers) {
    if (runs_on(worker, machine))
      held += status.protection.mode == "off" ? worker.bytes : worker.unprotected_bytes;
  }

  Finding finding{Severity::ok, "capacity",
                  fmt::format("{} could be saved within a notice of {}", format_size(savable),
                              format_duration(machine.notice))};
  const bool room_is_short = savable < by_link;
  if (room_is_short) finding.text += fmt::format(" ({} with more room)", format_size(by_link));
  if (policy.max_bandwidth) {
    finding.text += fmt::format("; --max-bandwidth is {}", format_rate(*policy.max_bandwidth));
  }
  if (held > 0) {
    finding.text += fmt::format("; this machine holds {}{}", format_size(held),
                                status.protection.mode == "off" ? "" : " unprotected");
  }
  if (savable == 0 || savable < held) {
    // Protection plans with less margin than a hold does, and the next finding checks it.
    finding.severity =
        savable > 0 && status.protection.mode != "off" ? Severity::warning : Severity::failed;
    finding.remedy = room_is_short && by_link >= held
                         ? "add a worker on another machine, or one for parking"
                         : "hold less here, or get a faster link or a longer notice (--grace)";
  }
  return finding;
}

// The coordinator advises on the workers that have joined. This machine may have none yet.
Finding check_protection(const Machine& machine, const Status& status) {
  Protection protection = status.protection;
  if (!machine.gets_notice && protection.mode != name_of(Protect::no_notice)) {
    protection.recommended = name_of(Protect::no_notice);
    protection.recommended_because = "nothing is known to warn this machine of its end";
  }
  if (const auto advice = advise_protection(protection)) {
    return {Severity::warning, "protection", *advice,
            fmt::format("start the coordinator with --protect {}", protection.recommended)};
  }
  std::uint64_t without_room = 0;
  for (const WorkerStatus& worker : status.workers) {
    for (const Unprotected& part : worker.unprotected) {
      if (part.cause == "no_room") without_room += part.bytes;
    }
  }
  if (without_room > 0) {
    return {Severity::warning, "protection",
            format_size(without_room) + " have no spare copy, for lack of room",
            "add a worker on another machine, or one for parking"};
  }
  return {Severity::ok, "protection",
          fmt::format("--protect {} is enough for the fleet's present data", protection.mode)};
}

void check_peers(const Endpoint& coordinator, const Security& security, const Machine& machine,
                 const Status& status, BucketCheck& bucket, Findings& findings) {
  const std::vector<WorkerStatus> peers = choose_peers(status.workers, machine);
  const control::Inspection inspection = inspect(coordinator, security, peers);
  // A probe would take bandwidth from a drain, and the lower measured rate could end a hold early.
  bucket.may_probe = std::ranges::all_of(status.workers, [](const WorkerStatus& worker) {
    return worker.state == WorkerState::running;
  });
  std::optional<ProbeResult> path_to_bucket;
  if (inspection.bucket) {
    path_to_bucket = check_bucket(
        {inspection.bucket, bucket.credentials_command, true, bucket.may_probe}, findings);
    if (bucket.address && bucket.address->url == inspection.bucket->url) bucket.address.reset();
  }
  if (!bucket.may_probe) {
    findings.push_back({Severity::warning, "peer", "not probed, because a drain is open",
                        "run this again when `sluice status` shows none"});
    return;
  }
  if (peers.empty() && !path_to_bucket) {
    findings.push_back({Severity::failed, "peer", "no worker on another machine could take data",
                        "start a worker on another machine"});
    return;
  }
  auto prospects = measure(peers, inspection.addresses, security, findings);
  if (path_to_bucket) prospects.push_back({*path_to_bucket, kEndlessRoom});
  if (prospects.empty()) return;
  const Policy policy{.margin = inspection.margin,
                      .safety_factor = inspection.safety_factor,
                      .max_bandwidth = inspection.max_bandwidth};
  findings.push_back(forecast(policy, machine, status, std::move(prospects)));
}

}  // namespace

void check_fleet(const Endpoint& coordinator, const Security& security, const Machine& machine,
                 BucketCheck bucket, Findings& findings) {
  try {
    const Status status = Client(coordinator, security).status();
    findings.push_back({Severity::ok, "coordinator",
                        fmt::format("{}, with {}", format_endpoint(coordinator),
                                    count_of(status.workers.size(), "worker"))});
    check_peers(coordinator, security, machine, status, bucket, findings);
    findings.push_back(check_protection(machine, status));
  } catch (const Error& error) {
    findings.push_back({Severity::failed, "coordinator", error.what(),
                        error.code() == Errc::protocol
                            ? "use the fleet's --secret-file, and the coordinator's release"
                            : "check --coordinator, its --listen, and the firewall between"});
  }
  if (bucket.address) check_bucket(bucket, findings);
}

}  // namespace sluice::cli
