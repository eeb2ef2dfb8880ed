#include "bench/waves/waves.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <random>
#include <set>
#include <string>

#include <fmt/core.h>

#include "base/text.h"
#include "base/vocabulary.h"
#include "sluice/error.h"

namespace sluice::waves {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kObjectBytes = 20'000'000;
constexpr Duration kTraceGrace = 120s;
// The fleet is up and measured before the first notice.
constexpr Duration kLeadIn = 5s;

// Draws the machines of one fleet.
class Foundry {
 public:
  explicit Foundry(std::uint64_t seed) : random_(seed) {
    if (chance(0.5)) common_link_ = link();
  }

  // The standard distributions differ between libraries, and a seed must replay anywhere.
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(random_() >> 11U) * 0x1p-53;
  }
  bool chance(double share) { return between(0, 1) < share; }

  sim::WorkerSpec empty_worker(std::string name) {
    return {.name = std::move(name),
            .memory = static_cast<std::uint64_t>(between(8e9, 64e9)),
            .bandwidth = common_link_ ? *common_link_ : link()};
  }

  sim::WorkerSpec loaded_worker(std::string name) {
    sim::WorkerSpec worker = empty_worker(std::move(name));
    const auto objects =
        static_cast<std::uint64_t>(static_cast<double>(worker.memory) * between(0.1, 0.8)) /
        kObjectBytes;
    worker.objects = {{objects / 4, kObjectBytes}, {objects - objects / 4, kObjectBytes, 10s}};
    return worker;
  }

 private:
  // Even on a log scale, so that slow links are as common as fast ones.
  double link() { return std::exp(between(std::log(0.1e9), std::log(3e9))); }

  std::mt19937_64 random_;
  std::optional<double> common_link_;
};

struct Row {
  Duration at{};
  bool adds = false;
  std::string node;
};

std::vector<Row> read_rows(std::istream& trace) {
  std::vector<Row> rows;
  std::size_t number = 0;
  for (std::string line; std::getline(trace, line);) {
    ++number;
    std::string_view text = trim(line);
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    if (text.empty()) continue;
    std::uint32_t milliseconds = 0;
    const auto [rest, error] =
        std::from_chars(text.data(), text.data() + text.size(), milliseconds);
    text.remove_prefix(static_cast<std::size_t>(rest - text.data()));
    const bool adds = text.starts_with(",add,");
    if (error != std::errc{} || !(adds || text.starts_with(",remove,"))) {
      throw Error(Errc::invalid_argument,
                  fmt::format("line {}: expected milliseconds,add|remove,node", number));
    }
    if (!rows.empty() && std::chrono::milliseconds{milliseconds} < rows.back().at) {
      throw Error(Errc::invalid_argument, fmt::format("line {}: time runs backward", number));
    }
    rows.push_back({std::chrono::milliseconds{milliseconds}, adds,
                    std::string(text.substr(text.find(',', 1) + 1))});
  }
  return rows;
}

// `rows` are those from the first notice to the last death.
sim::Scenario trace_wave(const std::set<std::string>& present, const std::vector<Row>& rows,
                         Duration first_notice, std::uint64_t seed) {
  Foundry foundry(seed);
  sim::Scenario wave;
  std::map<std::string, std::size_t> index;
  for (const std::string& node : present) {
    index[node] = wave.workers.size();
    wave.workers.push_back(foundry.loaded_worker(node));
  }
  std::vector<sim::WorkerSpec> requests;
  for (const Row& row : rows) {
    const Duration at = row.at - first_notice + kLeadIn;
    if (row.adds) {
      index[row.node] = wave.workers.size();
      wave.workers.push_back(
          foundry.empty_worker(fmt::format("{}.{}", row.node, wave.workers.size())));
      wave.workers.back().joins_at = at;
    } else if (const auto known = index.extract(row.node)) {
      sim::WorkerSpec& leaver = wave.workers[known.mapped()];
      leaver.notice_at = std::max(at - kTraceGrace, *leaver.joins_at);
      leaver.grace = at - *leaver.notice_at;
      requests.push_back({.name = "for " + leaver.name,
                          .joins_at = std::nullopt,
                          .announced_at = leaver.notice_at});
    }
  }
  wave.workers.insert(wave.workers.end(), requests.begin(), requests.end());
  return wave;
}

}  // namespace

sim::Scenario random_wave(std::uint64_t seed) {
  Foundry foundry(seed);
  const auto workers = static_cast<std::size_t>(foundry.between(3, 25));
  const auto noticed =
      static_cast<std::size_t>(std::ceil(static_cast<double>(workers) * foundry.between(0.1, 1)));
  const double spread = foundry.between(0, 90);
  const Duration grace = foundry.chance(0.5) ? 30s : 120s;
  const bool replaced = !foundry.chance(0.3);

  sim::Scenario wave;
  for (std::size_t w = 0; w < workers; ++w)
    wave.workers.push_back(foundry.loaded_worker(fmt::format("w{}", w)));
  for (std::size_t w = 0; w < noticed; ++w) {
    sim::WorkerSpec& leaver = wave.workers[w];
    leaver.notice_at = kLeadIn + from_seconds(foundry.between(0, spread));
    leaver.grace = grace;
    const Duration boot = from_seconds(foundry.between(40, 130));
    wave.workers.push_back(
        {.name = fmt::format("new{}", w),
         .memory = leaver.memory,
         .bandwidth = leaver.bandwidth,
         .joins_at = replaced ? std::optional(*leaver.notice_at + boot) : std::nullopt,
         .announced_at = leaver.notice_at});
  }
  return wave;
}

sim::Scenario with_early_deaths(sim::Scenario wave, std::uint64_t seed) {
  Foundry foundry(~seed);
  for (sim::WorkerSpec& worker : wave.workers) {
    if (!worker.notice_at) continue;
    worker.firm = false;
    worker.dies_at =
        *worker.notice_at + from_seconds(foundry.between(0, to_seconds(*worker.grace)));
  }
  return wave;
}

sim::Scenario with_parking_and_quiet(sim::Scenario wave, double parking_bandwidth) {
  constexpr Duration kQuiet = 10min;
  const std::optional<Duration> grace = wave.workers.front().grace;
  std::uint64_t memory = 0;
  for (sim::WorkerSpec& worker : wave.workers) {
    worker.grace = grace;
    memory += worker.memory;
    for (auto* time : {&worker.notice_at, &worker.announced_at, &worker.joins_at}) {
      if (*time > Duration{}) **time += kQuiet;
    }
  }
  wave.workers.push_back(
      {.name = "parking", .memory = memory, .bandwidth = parking_bandwidth, .parking = true});
  return wave;
}

std::vector<sim::Scenario> trace_waves(std::istream& trace, std::uint64_t seed) {
  const std::vector<Row> rows = read_rows(trace);
  std::vector<sim::Scenario> waves;
  std::set<std::string> present;
  for (auto next = rows.begin(); next != rows.end();) {
    const auto removal = std::find_if(next, rows.end(), [](const Row& row) { return !row.adds; });
    if (removal == rows.end()) break;
    const Duration first_notice = removal->at - kTraceGrace;
    for (; next->at <= std::max(first_notice, Duration{}) && next != removal; ++next)
      present.insert(next->node);

    // The wave goes on for as long as the notices overlap.
    Duration last_death = removal->at;
    for (auto row = removal; row != rows.end() && row->at < last_death + kTraceGrace; ++row) {
      if (!row->adds) last_death = row->at;
    }
    const auto end =
        std::find_if(removal, rows.end(), [&](const Row& row) { return row.at > last_death; });
    waves.push_back(
        trace_wave(present, {next, end}, first_notice, seed * 1'000'003 + waves.size()));
    for (; next != end; ++next)
      next->adds ? void(present.insert(next->node)) : void(present.erase(next->node));
  }
  return waves;
}

}  // namespace sluice::waves
