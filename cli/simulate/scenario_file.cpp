#include "cli/simulate/scenario_file.h"

#include <set>

#include <fmt/core.h>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "base/vocabulary.h"
#include "cli/settings/policy.h"

namespace sluice::cli {
namespace {

using namespace std::chrono_literals;

// These keep a simulation within minutes and a few gigabytes.
constexpr std::uint64_t kMostWorkers = 2'000;
constexpr std::uint64_t kMostObjects = 10'000'000;
constexpr Duration kLatestTime = 24h;
constexpr std::uint64_t kMostMemory = 1'000'000'000'000'000;

Duration parse_time(std::string_view text) {
  const Duration time = parse_duration(text);
  if (time > kLatestTime) throw Error(Errc::invalid_argument, "the limit in a scenario is 24h");
  return time;
}

std::optional<Duration> parse_time_or_never(std::string_view text) {
  if (to_lower(trim(text)) == "never") return {};
  return parse_time(text);
}

double parse_bandwidth(std::string_view text) {
  const double rate = parse_rate(text);
  if (rate < 1e3 || rate > 1e13)
    throw Error(Errc::invalid_argument, "expected from 1KB/s to 10000GB/s");
  return rate;
}

std::vector<sim::ObjectGroup> read_objects(const Table& worker, std::uint64_t memory) {
  std::vector<sim::ObjectGroup> groups;
  std::uint64_t room = memory;
  for (const Table& table : worker.tables("objects")) {
    table.allow_only({"count", "size", "recompute"});
    const sim::ObjectGroup group{table.get("count", parse_count).value_or(1),
                                 table.require("size").as(parse_size),
                                 table.get("recompute", parse_duration)};
    if (group.size > 0 && group.count > room / group.size) {
      worker.fail("objects", "they do not fit in the worker's " + format_size(memory));
    }
    room -= group.count * group.size;
    groups.push_back(group);
  }
  return groups;
}

void read_lifecycle(const Table& table, const Policy& policy, sim::WorkerSpec& worker) {
  worker.notice_at = table.get("notice_at", parse_time);
  worker.grace = table.get("grace", parse_time);
  worker.firm = table.get("firm", parse_bool).value_or(true);
  worker.dies_at = table.get("dies_at", parse_time);
  worker.joins_at = table.get("joins_at", parse_time_or_never).value_or(Duration{});
  worker.announced_at = table.get("announced_at", parse_time);
  if (worker.notice_at && !worker.grace)
    table.fail("notice_at", "it needs `grace`, the length of the notice");
  // With protection, a grace alone says that the worker is spot.
  if (worker.grace && !worker.notice_at && policy.protect == Protect::off)
    table.fail("grace", "it needs `notice_at`, the time of the notice");
  for (const auto& [key, time] :
       {std::pair{"notice_at", worker.notice_at}, std::pair{"dies_at", worker.dies_at}}) {
    if (time && (!worker.joins_at || *time < *worker.joins_at))
      table.fail(key, "the worker has not joined by then");
  }
  if (worker.announced_at && worker.joins_at && *worker.announced_at > *worker.joins_at) {
    table.fail("announced_at", "the worker has joined before then");
  }
}

sim::WorkerSpec read_worker(const Table& table, const Policy& policy) {
  table.allow_only({"name", "count", "memory", "bandwidth", "per_object", "objects", "notice_at",
                    "grace", "firm", "dies_at", "joins_at", "announced_at", "parking",
                    "bandwidth_changes", "zone"});
  sim::WorkerSpec worker{.name = table.require("name").text,
                         .memory = table.require("memory").as(parse_size),
                         .bandwidth = table.require("bandwidth").as(parse_bandwidth),
                         .per_object = table.get("per_object", parse_time).value_or(Duration{}),
                         .parking = table.enabled("parking"),
                         .zone = table.text("zone")};
  if (worker.name.empty() || printable(worker.name) != worker.name) {
    table.fail("name", "expected some text, without control characters");
  }
  if (worker.memory > kMostMemory) table.fail("memory", "the limit is " + format_size(kMostMemory));
  worker.objects = read_objects(table, worker.memory);
  read_lifecycle(table, policy, worker);
  for (const Table& change : table.tables("bandwidth_changes")) {
    change.allow_only({"at", "to"});
    worker.bandwidth_changes.push_back(
        {change.require("at").as(parse_time), change.require("to").as(parse_bandwidth)});
  }
  return worker;
}

}  // namespace

sim::Scenario read_scenario(const Table& file) {
  file.allow_only({"policy", "worker"});
  sim::Scenario scenario{.policy = read_policy_table(file)};
  std::set<std::string> names;
  std::uint64_t objects = 0;
  for (const Table& table : file.tables("worker")) {
    const sim::WorkerSpec worker = read_worker(table, scenario.policy);
    const auto count = table.get("count", parse_count);
    if (scenario.workers.size() + count.value_or(1) > kMostWorkers) {
      table.fail("count", fmt::format("a scenario may have up to {} workers", kMostWorkers));
    }
    for (const sim::ObjectGroup& group : worker.objects) objects += group.count * count.value_or(1);
    if (objects > kMostObjects) {
      table.fail("objects", fmt::format("a scenario may have up to {} objects", kMostObjects));
    }
    for (std::uint32_t n = 1; n <= count.value_or(1); ++n) {
      sim::WorkerSpec& added = scenario.workers.emplace_back(worker);
      if (count) added.name += fmt::format("-{}", n);
      if (!names.insert(added.name).second)
        table.fail("name", "another worker is named " + added.name);
    }
  }
  if (scenario.workers.empty()) file.fail("worker", "a scenario needs at least one [[worker]]");
  return scenario;
}

}  // namespace sluice::cli
