#include "cli/demo/wave.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <random>
#include <thread>

#include <fmt/core.h>
#include <unistd.h>

#include "base/format.h"
#include "base/vocabulary.h"
#include "cli/demo/process.h"
#include "cli/interrupts.h"
#include "cli/render.h"
#include "sluice/client.h"
#include "sluice/coordinator.h"
#include "sluice/error.h"
#include "worker/notices/sources/aws_mock.h"

namespace sluice::cli {
namespace {

constexpr double kSecondsToJoin = 20;

std::string key_of(std::size_t index) { return fmt::format("object-{}", index); }

// The same bytes for the same index, so that no copy has to be kept for the comparison.
std::vector<std::uint64_t> contents_of(std::size_t index, std::uint64_t bytes) {
  std::vector<std::uint64_t> words(bytes / sizeof(std::uint64_t));
  std::ranges::generate(words, std::mt19937_64(index));
  return words;
}

// A spot instance: a metadata service, and a worker that watches it.
struct SpotMachine {
  SpotMachine(const std::string& name, const WavePlan& plan, const Endpoint& coordinator)
      : metadata("i-" + name),
        server([this](const http::Request& request) { return metadata.answer(request); }),
        worker({"worker", "--name", name, "--memory", std::to_string(plan.memory), "--coordinator",
                format_endpoint(coordinator), "--spot-aware", "--notice-source", "aws",
                "--metadata-url", server.url(), "--grace", fmt::format("{}s", plan.sigterm_grace),
                "--log-level", "error"}) {}

  notices::AwsMock metadata;
  http::LoopbackServer server;
  Process worker;
};

// The user's own settings must not reach the demo's workers.
void clear_settings() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("SLUICE_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) ::unsetenv(name.c_str());
}

// A replacement takes as long to boot as the plan says. Its id ends in the number of its launch.
ProviderOptions slow_provider(const WavePlan& plan) {
  const std::string script = fmt::format(
      R"(sleep {}; exec "$0" worker --name "new-${{SLUICE_NAME##*-}}" --memory {} --log-level error)",
      plan.boot, plan.memory);
  return {.launch = {"sh", "-c", script, std::filesystem::read_symlink("/proc/self/exe")}};
}

// The timeline's rows are first those of the original machines, and then those of their
// replacements.
class Wave {
 public:
  Wave(const WavePlan& plan, Hold hold)
      : plan_(plan),
        coordinator_({.policy = {.hold = hold}, .provider = slow_provider(plan)}),
        client_(coordinator_.endpoint()) {
    for (std::size_t i = 1; i <= plan.workers; ++i) rows().push_back({fmt::format("old-{}", i)});
    for (std::size_t i = 1; i <= plan.leavers; ++i) rows().push_back({fmt::format("new-{}", i)});
  }

  void set_up() {
    while (machines_.size() < plan_.workers) boot_next();
    const double give_up_at = unix_now() + kSecondsToJoin;
    while (client_.status().workers.size() < plan_.workers) {
      if (unix_now() > give_up_at) throw Error(Errc::unreachable, "the workers did not join");
      pause();
    }
    client_.scale(static_cast<std::uint32_t>(plan_.workers));
    for (std::size_t i = 0; i < plan_.objects(); ++i) {
      stop_if_interrupted();
      const auto words = contents_of(i, plan_.object_bytes);
      client_.put(key_of(i), std::as_bytes(std::span(words)),
                  {.worker = rows()[i % plan_.workers].name});
    }
  }

  void play(const std::function<void(const Timeline&)>& show) {
    timeline_.start = std::ceil(unix_now());
    timeline_.end = notice_time(plan_.leavers - 2) + plan_.grace + 0.5;
    while (timeline_.now < timeline_.end) {
      pause();
      timeline_.now = unix_now();
      for (std::size_t i = 0; i < plan_.leavers; ++i) act_on_leaver(i);
      observe();
      if (timeline_.now >= timeline_.start) show(timeline_);
    }
  }

  WaveOutcome measure() {
    WaveOutcome outcome;
    for (std::size_t i = 0; i < plan_.objects(); ++i)
      outcome.intact_objects += is_intact(i) ? 1 : 0;
    for (const TimelineRow& row : rows()) {
      outcome.killed += row.killed ? 1 : 0;
      if (!row.drain) continue;
      const DrainReport& drain = *row.drain;
      outcome.saved_bytes += drain.saved_bytes;
      outcome.copied_early_bytes += drain.copied_early_bytes;
      for (const auto& [name, bytes] : drain.sent_to) {
        if (name.starts_with("new-")) outcome.saved_on_new += bytes;
      }
      const double held =
          drain.first_byte_at.value_or(drain.finished_at.value_or(*row.kill_at)) - drain.noticed_at;
      outcome.mean_hold_seconds += held / static_cast<double>(plan_.leavers);
    }
    return outcome;
  }

 private:
  std::vector<TimelineRow>& rows() { return timeline_.rows; }

  static void pause() {
    stop_if_interrupted();
    std::this_thread::sleep_for(kTick);
  }

  [[nodiscard]] double notice_time(std::size_t leaver) const {
    return timeline_.start + 1 + static_cast<double>(leaver) * plan_.spacing;
  }

  void boot_next() {
    machines_.emplace_back(rows()[machines_.size()].name, plan_, coordinator_.endpoint());
  }

  // Does what the cloud would have done to this leaver by now.
  void act_on_leaver(std::size_t index) {
    const double since_notice = timeline_.now - notice_time(index);
    TimelineRow& row = rows()[index];
    SpotMachine& machine = machines_[index];
    if (since_notice < 0) return;
    if (!row.kill_at && index + 1 == plan_.leavers) {
      row.kill_at = timeline_.now + plan_.killed_after;
      row.seconds_early = plan_.sigterm_grace - plan_.killed_after;
      machine.worker.terminate();
    } else if (!row.kill_at) {
      row.kill_at = notice_time(index) + plan_.grace;
      machine.metadata.interrupt(
          notices::WallTime{std::chrono::seconds{std::llround(*row.kill_at)}});
    }
    if (timeline_.now >= *row.kill_at && machine.worker.running()) {
      machine.worker.kill();
      row.killed = true;
    }
  }

  void observe() {
    const Status status = client_.status();
    for (TimelineRow& row : rows()) {
      const auto worker = std::ranges::find(status.workers, row.name, &WorkerStatus::name);
      row.bytes = worker != status.workers.end() ? worker->bytes : 0;
      if (worker != status.workers.end() && !row.joined_at) row.joined_at = timeline_.now;
      const auto drain = std::ranges::find(status.drains, row.name, &DrainReport::worker);
      if (drain == status.drains.end()) continue;
      row.drain = *drain;
      if (!row.safe_at && drain->copied_early_bytes > 0 && drain->remaining_bytes == 0 &&
          !drain->first_byte_at && !drain->finished_at) {
        row.safe_at = timeline_.now;
      }
    }
    std::uint64_t pending = status.machines.pending;
    for (TimelineRow& row : std::span(rows()).subspan(plan_.workers)) {
      if (row.joined_at || pending == 0) continue;
      --pending;
      if (!row.launched_at) row.launched_at = timeline_.now;
    }
  }

  bool is_intact(std::size_t index) {
    stop_if_interrupted();
    const auto words = contents_of(index, plan_.object_bytes);
    try {
      return std::ranges::equal(client_.get(key_of(index)), std::as_bytes(std::span(words)));
    } catch (const Error& error) {
      if (error.code() != Errc::not_found) throw;
      return false;
    }
  }

  WavePlan plan_;
  Coordinator coordinator_;
  Client client_;
  std::deque<SpotMachine> machines_;
  Timeline timeline_;
};

}  // namespace

WaveOutcome run_wave(const WavePlan& plan, Hold hold,
                     const std::function<void(const Timeline&)>& show) {
  clear_settings();
  Wave wave(plan, hold);
  wave.set_up();
  wave.play(show);
  return wave.measure();
}

}  // namespace sluice::cli
