// Runs the core through seeded random fleets with kills, stalls, lost and late messages, edits and
// withdrawn notices. World checks the rules after every step, and this file checks the end.
//
//   chaos [COUNT [FIRST_SEED]]     one seed alone also prints its timeline

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

#include "base/vocabulary.h"
#include "coordinator/sim/simulate.h"
#include "tests/support/dice.h"
#include "tests/support/seeds.h"

namespace sluice::sim {
namespace {

constexpr std::uint64_t kMB = 1'000'000;

WorkerSpec random_worker(Dice& dice, std::size_t number) {
  WorkerSpec worker{.name = fmt::format("w{}", number),
                    .memory = (100 + dice.below(900)) * kMB,
                    .bandwidth = static_cast<double>((20 + dice.below(300)) * kMB)};
  if (dice.chance(20)) worker.per_object = dice.within(1) / 50;
  if (dice.chance(25)) {
    worker.joins_at = dice.chance(80) ? std::optional(dice.within(20)) : std::nullopt;
    if (dice.chance(70)) worker.announced_at = Duration{};
  } else if (dice.chance(10)) {
    worker.parking = true;
  } else {
    for (std::uint64_t groups = dice.below(4); groups > 0; --groups) {
      ObjectGroup group{.count = 1 + dice.below(12)};
      if (!dice.chance(5)) group.size = 1 + dice.below(worker.memory / 3 / group.count);
      if (dice.chance(60)) group.recompute = dice.within(60);
      worker.objects.push_back(group);
    }
  }

  const Duration joined = worker.joins_at.value_or(Duration{});
  if (worker.joins_at && dice.chance(55)) {
    worker.notice_at = joined + dice.within(10);
    if (dice.chance(85)) worker.grace = dice.within(20);
    worker.firm = dice.chance(50);
    if (dice.chance(15)) worker.withdrawn_at = *worker.notice_at + dice.within(15);
  }
  if (dice.chance(15)) worker.dies_at = joined + dice.within(25);
  if (dice.chance(10)) worker.at_risk_from = joined + dice.within(10);
  if (dice.chance(25)) {
    const Duration from = dice.within(20);
    worker.bandwidth_changes = {{from, dice.chance(50) ? 0 : worker.bandwidth / 10},
                                {from + dice.within(15), worker.bandwidth}};
  }
  return worker;
}

Scenario random_scenario(std::uint64_t seed) {
  Dice dice(seed);
  Scenario scenario{.policy = {.hold = static_cast<Hold>(dice.below(3))}};
  std::uint64_t objects = 0;
  for (std::size_t n = 0, count = 2 + dice.below(6); n < count; ++n) {
    scenario.workers.push_back(random_worker(dice, n));
    for (const ObjectGroup& group : scenario.workers.back().objects) objects += group.count;
  }
  const auto parking = std::ranges::find_if(scenario.workers, &WorkerSpec::parking);
  if (parking != scenario.workers.end()) parking->is_bucket = seed % 7 == 0;
  for (std::uint64_t n = objects > 0 ? dice.below(30) : 0; n > 0; --n) {
    scenario.edits.push_back({dice.within(25), static_cast<Edit::Kind>(dice.below(3)),
                              static_cast<std::uint32_t>(dice.below(objects)),
                              dice.below(scenario.workers.size())});
  }
  if (dice.chance(60)) {
    scenario.faults = {.seed = seed,
                       .loss_chance = static_cast<double>(dice.below(10)) / 100,
                       .delay_chance = static_cast<double>(dice.below(20)) / 100,
                       .longest_delay = dice.within(5)};
  }
  if (dice.chance(40)) {
    scenario.policy.protect = dice.chance(50) ? Protect::no_notice : Protect::short_notice;
    for (WorkerSpec& worker : scenario.workers) {
      worker.zone = fmt::format("z{}", dice.below(2));
      if (!worker.notice_at && dice.chance(60)) worker.grace = dice.within(5);
    }
  }
  return scenario;
}

// Once the fleet is at rest, only a lack of room may keep an object from its spare copy.
void check_protection_is_done(const Outcome& outcome) {
  for (const WorkerStatus& worker : outcome.status.workers) {
    for (const Unprotected& part : worker.unprotected) {
      if (part.cause != "copying" && part.cause != "recent") continue;
      throw std::logic_error(fmt::format("{} stays unprotected: {}", worker.name, part.reason));
    }
  }
}

// Only a drain without a deadline may stay open, and only for want of room.
void check_every_drain_ended(const Scenario& scenario, const Outcome& outcome) {
  std::uint64_t most_room = 0;
  for (const WorkerStatus& worker : outcome.status.workers) {
    const WorkerSpec& spec = *std::ranges::find(scenario.workers, worker.name, &WorkerSpec::name);
    if (worker.bytes > worker.memory) throw std::logic_error(worker.name + " is over its limit");
    if (worker.state != WorkerState::running || spec.parking) continue;
    most_room = std::max(most_room, worker.memory - worker.bytes + 1);
  }
  std::uint64_t largest = 0;
  for (const WorkerSpec& worker : scenario.workers) {
    for (const ObjectGroup& group : worker.objects) largest = std::max(largest, group.size);
  }
  for (const DrainReport& drain : outcome.status.drains) {
    if (drain.outcome == DrainOutcome::running && (drain.deadline || most_room > largest)) {
      throw std::logic_error("the drain of " + drain.worker + " never ended");
    }
  }
}

// With no unannounced death and no late message, the reports know exactly what was lost.
void check_reports_are_true(const Scenario& scenario, const Outcome& outcome) {
  const auto surprises = [](const WorkerSpec& worker) {
    return worker.dies_at.has_value() || worker.grace == Duration{};
  };
  if (scenario.faults.seed != 0 || std::ranges::any_of(scenario.workers, surprises)) return;
  std::uint64_t reported = 0;
  for (const DrainReport& drain : outcome.status.drains) reported += drain.lost_bytes;
  if (reported != outcome.totals.lost_bytes) {
    throw std::logic_error(
        fmt::format("{} bytes were lost, but {} reported", outcome.totals.lost_bytes, reported));
  }
}

void run(std::uint64_t seed, bool verbose) {
  const Scenario scenario = random_scenario(seed);
  const auto print = [](const TimelineEntry& entry) {
    fmt::print("{:8.3f}  {}\n", to_seconds(entry.at), entry.text);
  };
  const Outcome outcome = verbose ? simulate(scenario, print) : simulate(scenario);
  check_every_drain_ended(scenario, outcome);
  check_reports_are_true(scenario, outcome);
  check_protection_is_done(outcome);
}

}  // namespace
}  // namespace sluice::sim

int main(int argc, char** argv) {
  return sluice::run_seeds("core", {argv, argv + argc}, sluice::sim::run);
}
