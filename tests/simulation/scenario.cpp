#include "tests/simulation/scenario.h"

#include <algorithm>
#include <utility>

namespace sluice::simulation {
namespace {

constexpr std::uint64_t kMB = 1'000'000;
constexpr std::uint64_t kKeys = 16;
constexpr const char* kAnchor = "anchor";
constexpr Duration kFirstPutsAt = 1500ms;
constexpr Duration kTroubleFrom = 2s;
constexpr Duration kTroubleUntil = 12s;
// This is longer than a lease and the time to return together, and shorter than `boot_timeout`.
constexpr Duration kLongestFault = 14s;

}  // namespace

Scenario::Scenario(World& world) : world_(world) {
  world_.invariants.lease = fleet_.options().core.ledger.fleet.lease;
  world_.invariants.every_drain_can_succeed = has_anchor_;
  // Heartbeats are most of the traffic, and races are found among the other messages.
  world_.network.on_delivery = [this](const control::Message& message) {
    if (!messages_until_fault_ || std::holds_alternative<control::Alive>(message) ||
        std::holds_alternative<control::Load>(message) || (*messages_until_fault_)-- > 0) {
      return;
    }
    messages_until_fault_.reset();
    inject_fault();
  };
}

server::Options Scenario::random_options() {
  server::Options options{.durable = dice_.chance(70)};
  options.core.unix_epoch = 1e9;
  options.core.policy.hold = static_cast<Hold>(dice_.below(3));
  if (dice_.chance(40)) options.core.policy.protect = Protect::no_notice;
  // A leaver needs 2 s to find its coordinator silent, and some time to drain alone after that.
  if (has_anchor_) options.core.policy.margin = 6s;
  core::LedgerOptions& ledger = options.core.ledger;
  ledger.fleet = {.boot_timeout = 40s, .reconcile_every = 1s, .lease = dice_.between(2s, 3s)};
  ledger.token_prefix = "sim";
  ledger.has_provider = ledger.scales = options.durable && dice_.chance(60);
  if (ledger.scales) ledger.fleet.min = 1 + static_cast<std::uint32_t>(dice_.below(3));
  return options;
}

WorkerSpec Scenario::random_worker(std::string name, std::string machine) {
  return {.name = std::move(name),
          .machine = std::move(machine),
          .memory = (20 + dice_.below(200)) * kMB,
          .rate = static_cast<double>((has_anchor_ ? 300 : 10 + dice_.below(200)) * kMB)};
}

void Scenario::start_workers() {
  if (has_anchor_) {
    WorkerSpec anchor = random_worker(kAnchor, kAnchor);
    anchor.memory = 1000 * kMB;
    fleet_.start_worker(anchor);
  }
  const bool has_provider = fleet_.options().core.ledger.has_provider;
  const std::uint64_t count = has_provider ? dice_.below(3) : 2 + dice_.below(3);
  for (std::uint64_t n = 0, machine = 0; n < count; ++n, machine += dice_.chance(80) ? 1 : 0) {
    WorkerSpec spec = random_worker(fmt::format("w{}", n), fmt::format("m{}", machine));
    spec.parking = n > 0 && dice_.chance(20);
    fleet_.start_worker(std::move(spec));
  }
}

void Scenario::play() {
  start_workers();
  world_.environment.run_until(TimePoint{kFirstPutsAt});
  for (std::uint64_t n = 2 + dice_.below(kKeys); n > 0; --n) put_object();
  plan(dice_.below(20), &Scenario::use_fleet);
  plan(dice_.below(5), &Scenario::ask_worker_to_leave);
  plan(dice_.below(4), &Scenario::inject_fault);
  lasting(kTroubleUntil);
  while (world_.now() < ends_at_) world_.environment.run_until(ends_at_);
  messages_until_fault_.reset();
}

void Scenario::plan(std::uint64_t count, void (Scenario::*action)()) {
  for (; count > 0; --count) {
    const TimePoint time{dice_.between(kTroubleFrom, kTroubleUntil)};
    world_.environment.clock.at(time, std::bind_front(action, this));
  }
}

void Scenario::put_object() {
  const std::vector<std::string> keys = random_keys();
  const std::uint32_t copies = dice_.chance(15) ? 2 : 1;
  const std::uint64_t size =
      dice_.chance(25) ? dice_.below(control::kMaxRelayedBytes) : dice_.below(20) * kMB;
  fleet_.client().put(keys, size, copies);
}

void Scenario::use_fleet() {
  const std::uint64_t choice = dice_.below(100);
  if (choice < 30) return put_object();
  if (choice < 45) return fleet_.client().locate(random_keys());
  if (choice < 65) return fleet_.client().remove(random_keys());
  if (choice < 72) return fleet_.client().scale(static_cast<std::uint32_t>(dice_.below(4)));
  if (choice < 80) {
    const std::string name = fmt::format("new{}", world_.workers.size());
    fleet_.start_worker(random_worker(name, name));
  } else if (WorkerProcess* worker = random_victim()) {
    worker->try_task(fmt::format("result{}", ++tasks_),
                     {lasting(dice_.within(4)), dice_.below(10) * kMB});
  }
}

void Scenario::ask_worker_to_leave() {
  WorkerProcess* worker = random_victim();
  if (worker == nullptr) return;
  if (dice_.chance(50)) messages_until_fault_ = dice_.below(30);
  std::optional<Duration> time_left;
  if (dice_.chance(80)) time_left = lasting(dice_.within(16));
  const bool by_operator = dice_.chance(25);
  if (by_operator) {
    fleet_.client().drain(worker->spec().name, time_left);
  } else {
    const Notice notice{"platform", time_left, dice_.chance(70), dice_.chance(50)};
    const bool dies_early = time_left && !notice.firm && dice_.chance(50);
    fleet_.give_notice(*worker, notice, dies_early ? dice_.between({}, *time_left) : time_left);
  }
  if (dice_.chance(by_operator ? 40 : 80)) return;
  world_.environment.clock.after(lasting(dice_.within(5)), [this, worker, by_operator] {
    by_operator ? fleet_.client().cancel(worker->spec().name) : fleet_.withdraw_notice(*worker);
  });
}

void Scenario::inject_fault() {
  if (dice_.chance(15)) messages_until_fault_ = dice_.below(30);
  dice_.chance(50) ? inject_coordinator_fault() : inject_worker_fault();
}

void Scenario::inject_coordinator_fault() {
  const Duration length = lasting(dice_.between({}, dice_.chance(50) ? 2s : kLongestFault));
  const auto trace = [&](const char* fault) {
    world_.environment.trace("fault", "{} for {:.3f} s", fault, to_seconds(length));
  };
  CoordinatorProcess& coordinator = fleet_.coordinator();
  switch (dice_.below(6)) {
    case 0:
      if (!coordinator.is_running()) return;
      trace("the coordinator is paused");
      world_.history.coordinator_deafened(length);
      return coordinator.pause(length);
    case 1:
      trace("the coordinator is cut off");
      world_.history.coordinator_deafened(length);
      return world_.network.partition(kCoordinatorMachine, Network::kEveryone, length);
    case 2:
      trace("the coordinator is down");
      return fleet_.restart_coordinator(length);
    case 3:
      trace("the journal's disk is full");
      fleet_.disk().full_until = world_.now() + length;
      return;
    case 4:
      trace("the journal's disk stalls");
      fleet_.disk().stalled_until = world_.now() + length;
      return;
    default:
      world_.environment.trace("fault", "every connection is reset");
      return world_.network.reset(coordinator);
  }
}

void Scenario::inject_worker_fault() {
  WorkerProcess* worker = random_victim();
  if (worker == nullptr) return;
  const Duration length = lasting(dice_.between({}, dice_.chance(50) ? 2s : kLongestFault));
  const auto trace = [&](const std::string& fault) {
    world_.environment.trace("fault", "{} {}, for {:.3f} s", worker->spec().name, fault,
                             to_seconds(length));
  };
  const auto cut_off = [&](const std::string& from) {
    trace("is cut off from " + (from.empty() ? "everyone" : from));
    world_.network.partition(worker->machine(), from, length);
  };
  // The later faults can keep any drain from succeeding.
  switch (dice_.below(has_anchor_ ? 3 : 8)) {
    case 0:
    case 1:
      world_.environment.trace("fault", "the connection of {} is reset", worker->spec().name);
      return world_.network.reset(*worker);
    case 2:
      return cut_off(kCoordinatorMachine);
    case 3:
      return cut_off(Network::kEveryone);
    case 4:
      return cut_off(dice_.one_of(world_.workers)->machine());
    case 5:
      trace("is paused");
      return worker->pause(length);
    case 6:
      trace("is down");
      return fleet_.restart_worker(*worker, length);
    default:
      return fleet_.destroy_machine(worker->machine());
  }
}

WorkerProcess* Scenario::random_victim() {
  if (world_.workers.empty()) return nullptr;
  WorkerProcess* worker = dice_.one_of(world_.workers);
  return worker->is_alive() && worker->spec().name != kAnchor ? worker : nullptr;
}

std::vector<std::string> Scenario::random_keys() {
  std::vector<std::string> keys(dice_.chance(30) ? 2 + dice_.below(3) : 1);
  for (std::string& key : keys) key = fmt::format("key{}", dice_.below(kKeys));
  return keys;
}

Duration Scenario::lasting(Duration length) {
  ends_at_ = std::max(ends_at_, world_.now() + length + 10ms);
  return length;
}

}  // namespace sluice::simulation
