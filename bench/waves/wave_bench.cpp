// How much of what any policy could save is saved by Sluice, and by the two usual policies.
//
//   wave_bench [WAVES [FIRST_SEED]]     random waves; one alone also prints its timeline
//   wave_bench --assumed [WAVES [FIRST_SEED]]     the same, with machines that die early
//   wave_bench --protect [WAVES [FIRST_SEED [RATE]]]     each mode, with parking on such a link
//   wave_bench --trace FILE             the waves of a trace, each with five draws of sizes

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "base/settings.h"
#include "base/units.h"
#include "base/vocabulary.h"
#include "bench/waves/bound.h"
#include "bench/waves/rival.h"
#include "bench/waves/waves.h"
#include "coordinator/sim/simulate.h"
#include "sluice/error.h"

namespace sluice::waves {
namespace {

struct Wave {
  sim::Scenario scenario;
  double at_stake = 0;
  double bound = 0;
  // Nothing need be lost, even with links 35% slower.
  bool comfortable = false;
};

Wave bounded(sim::Scenario scenario) {
  const std::uint64_t at_stake = bytes_at_stake(scenario);
  const std::uint64_t bound = most_savable(scenario);
  const bool comfortable = at_stake > 0 && most_savable(scenario, 0.65) == at_stake;
  return {std::move(scenario), static_cast<double>(at_stake), static_cast<double>(bound),
          comfortable};
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

void print_row(const char* policy, const std::vector<Wave>& waves,
               const std::function<sim::Totals(const sim::Scenario&)>& run) {
  std::vector<double> saved;
  std::vector<double> unharmed;
  std::vector<double> moved;
  std::vector<double> irreplaceable_lost;
  double slowest = 0;
  for (const Wave& wave : waves) {
    const auto began = std::chrono::steady_clock::now();
    const sim::Totals totals = run(wave.scenario);
    slowest = std::max(slowest, to_seconds(std::chrono::steady_clock::now() - began));
    if (wave.bound == 0) continue;
    saved.push_back((wave.at_stake - static_cast<double>(totals.lost_bytes)) / wave.bound);
    irreplaceable_lost.push_back(static_cast<double>(totals.lost_irreplaceable_bytes) /
                                 (wave.at_stake / 4));
    if (!wave.comfortable) continue;
    unharmed.push_back(totals.lost_bytes == 0 ? 1 : 0);
    moved.push_back(static_cast<double>(totals.wire_bytes) / wave.at_stake);
  }
  if (saved.empty()) return;
  std::ranges::sort(saved);
  fmt::print("| {:<26} | {:5.3f} | {:5.3f} | {:5.1f}% | {:5.1f}% | {:5.3f}x | {:4.2f} s |\n",
             policy, mean(saved), saved[saved.size() / 20], 100 * mean(irreplaceable_lost),
             100 * mean(unharmed), mean(moved), slowest);
}

void compare(const std::vector<Wave>& waves) {
  const auto savable = [](const Wave& wave) { return wave.bound > 0; };
  fmt::print("{} waves; in {} something could be saved; {} were comfortable\n\n", waves.size(),
             std::ranges::count_if(waves, savable),
             std::ranges::count_if(waves, &Wave::comfortable));
  fmt::print(
      "| Policy | Saved / bound: mean | 5th percentile | Irreplaceable lost | Comfortable: no loss "
      "| Comfortable: on the wire | Slowest run |\n|---|---|---|---|---|---|---|\n");
  print_row("Sluice", waves, [](const auto& scenario) { return sim::simulate(scenario).totals; });
  print_row("Drain at once", waves, [](const auto& scenario) { return run_rival(scenario, 0); });
  print_row("Wait half the notice", waves,
            [](const auto& scenario) { return run_rival(scenario, 0.5); });
}

void print_timeline(const sim::Scenario& scenario) {
  std::ignore = sim::simulate(scenario, [](const sim::TimelineEntry& entry) {
    fmt::print("{:7.1f} s  {}\n", to_seconds(entry.at), entry.text);
  });
}

// No bound is of use here, since nobody can know when a machine dies.
void compare_with_early_deaths(std::uint32_t count, std::uint64_t first) {
  std::vector<double> ours;
  std::vector<double> theirs;
  std::size_t worse = 0;
  std::size_t better = 0;
  double worst = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const sim::Scenario wave = with_early_deaths(random_wave(seed), seed);
    if (count == 1) print_timeline(wave);
    const auto at_stake = static_cast<double>(bytes_at_stake(wave));
    ours.push_back(static_cast<double>(sim::simulate(wave).totals.lost_bytes) / at_stake);
    theirs.push_back(static_cast<double>(run_rival(wave, 0).lost_bytes) / at_stake);
    if (ours.back() > theirs.back()) ++worse;
    if (ours.back() < theirs.back()) ++better;
    worst = std::max(worst, ours.back() - theirs.back());
  }
  fmt::print(
      "{} waves. Of the bytes at stake, Sluice loses {:.1f}% on average, and draining at once "
      "{:.1f}%.\n"
      "Sluice loses less in {} waves, and more in {}, by at most {:.1f}% of the bytes at stake.\n",
      count, 100 * mean(ours), 100 * mean(theirs), better, worse, 100 * worst);
}

void print_protection_row(const char* name, Protect mode, const std::vector<sim::Scenario>& waves) {
  std::size_t harmed = 0;
  std::vector<double> irreplaceable_lost;
  std::vector<double> lost;
  std::vector<double> in_memory;
  std::vector<double> on_parking;
  std::vector<double> ahead;
  std::vector<double> in_all;
  for (sim::Scenario wave : waves) {
    wave.policy.protect = mode;
    if (waves.size() == 1) print_timeline(wave);
    double data = 0;
    for (const sim::WorkerSpec& worker : wave.workers) {
      for (const auto& group : worker.objects)
        data += static_cast<double>(group.count * group.size);
    }
    const auto at_stake = static_cast<double>(bytes_at_stake(wave));
    const sim::Outcome outcome = sim::simulate(wave);
    const auto add = [](std::vector<double>& to, std::uint64_t bytes, double whole) {
      to.push_back(static_cast<double>(bytes) / whole);
    };
    if (outcome.totals.lost_irreplaceable_bytes > 0) ++harmed;
    add(irreplaceable_lost, outcome.totals.lost_irreplaceable_bytes, at_stake / 4);
    add(lost, outcome.totals.lost_bytes, at_stake);
    const sim::CostAhead& cost = outcome.ahead.value();
    add(in_memory, cost.held_in_memory, data);
    add(on_parking, cost.held_on_parking, data);
    add(ahead, cost.wire_bytes, data);
    add(in_all, outcome.totals.wire_bytes, data);
  }
  fmt::print("| {} | {} | {:.2f}% | {:.1f}% | {:.2f}x | {:.2f}x | {:.2f}x | {:.2f}x |\n", name,
             harmed, 100 * mean(irreplaceable_lost), 100 * mean(lost), mean(in_memory) - 1,
             mean(on_parking), mean(ahead), mean(in_all));
  std::fflush(stdout);
}

void compare_protection(std::uint32_t count, std::uint64_t first, double parking_bandwidth) {
  std::vector<sim::Scenario> waves;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    waves.push_back(with_parking_and_quiet(random_wave(seed), parking_bandwidth));
  }
  fmt::print(
      "{} waves. Costs are multiples of the fleet's data. Two copies of everything cost 1x in "
      "memory, and 1x in traffic ahead.\n\n"
      "| Mode | Waves that lose an irreplaceable byte | Irreplaceable lost | All lost | Extra "
      "memory "
      "| On parking | Traffic ahead | All traffic |\n|---|---|---|---|---|---|---|---|\n",
      count);
  for (const Protect mode : {Protect::off, Protect::short_notice, Protect::no_notice}) {
    print_protection_row(name_of(mode), mode, waves);
  }
}

std::vector<Wave> replay(const std::string& path) {
  constexpr std::uint64_t kDraws = 5;
  std::vector<Wave> waves;
  for (std::uint64_t seed = 1; seed <= kDraws; ++seed) {
    std::ifstream trace(path);
    if (!trace) throw Error(Errc::io, "cannot read " + path);
    for (sim::Scenario& scenario : trace_waves(trace, seed))
      waves.push_back(bounded(std::move(scenario)));
  }
  return waves;
}

void run(std::vector<std::string> words) {
  if (words.size() == 2 && words[0] == "--trace") return compare(replay(words[1]));
  const bool assumed = std::erase(words, "--assumed") > 0;
  const bool protect = std::erase(words, "--protect") > 0;
  const std::uint32_t count = words.empty() ? 1000 : parse_count(words[0]);
  const std::uint64_t first = words.size() < 2 ? 1 : parse_count(words[1]);
  if (protect)
    return compare_protection(count, first, parse_rate(words.size() < 3 ? "10Gbit/s" : words[2]));
  if (assumed) return compare_with_early_deaths(count, first);
  std::vector<Wave> waves;
  waves.reserve(count);
  for (std::uint64_t seed = first; seed < first + count; ++seed)
    waves.push_back(bounded(random_wave(seed)));
  if (count == 1) print_timeline(waves[0].scenario);
  compare(waves);
}

}  // namespace
}  // namespace sluice::waves

int main(int argc, char** argv) {
  try {
    sluice::waves::run({argv + 1, argv + argc});
    return 0;
  } catch (const sluice::Error& error) {
    fmt::print(
        stderr,
        "{}\nusage: wave_bench [--assumed | --protect] [WAVES [FIRST_SEED]] | --trace FILE\n",
        error.what());
    return 2;
  }
}
