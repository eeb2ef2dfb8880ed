// What the core costs its host in a very large wave, and in one a tenth of that size. A tenth of
// the workers are noticed together, each with 10,000 objects, and the wave is played to its end.

#include <algorithm>
#include <ctime>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include <fmt/core.h>
#include <malloc.h>

#include "base/overloaded.h"
#include "coordinator/core/core.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kObjectsPerLeaver = 10'000;
constexpr std::uint64_t kObjectBytes = 1'000'000;
constexpr Duration kTimePerObject = 1ms;
constexpr std::uint64_t kMemory = 64'000'000'000;

// This thread's own time, so that other work on the machine does not count.
Duration cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec};
}

std::size_t heap_bytes() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

struct Cost {
  Duration time{};
  Duration longest_step{};
  std::size_t heap = 0;
};

// A host that does next to nothing itself: every link is free, and every Send arrives.
class Host {
 public:
  Cost run(std::uint64_t workers) {
    const std::size_t heap_before = heap_bytes();
    const std::uint64_t leavers = workers / 10;
    link_free_at_.resize(workers + 1);
    for (WorkerId id = 1; id <= workers; ++id) {
      const std::uint64_t objects = id % 10 == 0 ? kObjectsPerLeaver : id * 7919 % 40'000;
      tell(WorkerJoined{.worker = id, .name = fmt::format("worker-{}", id), .memory = kMemory});
      tell(Usage{.worker = id, .bytes = objects * kObjectBytes, .objects = objects});
    }
    run_until(now_ + 10s);
    for (WorkerId id = 10; id <= workers; id += 10) tell(Noticed{id, {"aws", 120s, true}});
    const TimePoint deadline = now_ + 120s;
    run_until(now_ + 30s);
    cost_.heap = heap_bytes() - heap_before;
    run_until(deadline);
    if (released_ != leavers) {
      throw std::logic_error(fmt::format("only {} of {} leavers were saved", released_, leavers));
    }
    return cost_;
  }

 private:
  void run_until(TimePoint end) {
    while (true) {
      const TimePoint answer_at = answers_.empty() ? end : answers_.begin()->first;
      now_ = std::min({answer_at, wake_at_.value_or(end), end});
      if (now_ == end) return;
      if (now_ == answer_at) {
        answers_.extract(answers_.begin()).mapped()();
      } else {
        tell(Tick{});
      }
    }
  }

  void tell(const Event& event) {
    const Duration began = cpu_time();
    Step step = core_.step(event, now_);
    const Duration took = cpu_time() - began;
    cost_.time += took;
    cost_.longest_step = std::max(cost_.longest_step, took);
    wake_at_ = step.wake_at;
    for (Command& command : step.commands) {
      std::visit(Overloaded{[&](ListObjects request) {
                              answers_.emplace(now_ + 1ms,
                                               [this, request] { list(request.worker); });
                            },
                            [&](Sync sync) {
                              answers_.emplace(
                                  now_ + 1ms, [this, sync] { tell(Synced{sync.id, sync.worker}); });
                            },
                            [&](const Probe& probe) { answer(probe); },
                            [&](Send& send) { answer(std::move(send)); },
                            [&](const Release&) { ++released_; }, [](const auto&) {}},
                 command);
    }
  }

  void answer(const Probe& probe) {
    const ProbeResult result{
        .bulk = {kObjectBytes * (probe.duration / kTimePerObject), 1, probe.duration}};
    answers_.emplace(now_ + probe.duration,
                     [this, probe, result] { tell(Probed{probe.id, result}); });
  }

  void answer(Send send) {
    TimePoint& free_at = link_free_at_[send.from];
    free_at = std::max(free_at, now_) + kTimePerObject * static_cast<int>(send.objects.size());
    answers_.emplace(free_at, [this, send = std::move(send)]() mutable {
      CopiesReported arrived{{send.from, send.to}};
      for (ObjectRef& object : send.objects) {
        arrived.objects.push_back({std::move(object.key), object.version, kObjectBytes});
      }
      tell(std::move(arrived));
    });
  }

  void list(WorkerId worker) {
    for (std::uint64_t n = 0; n < kObjectsPerLeaver;) {
      CopiesReported page{{worker}};
      for (; n < kObjectsPerLeaver && page.objects.size() < kPageObjects; ++n) {
        const auto recompute = n % 4 == 0 ? std::nullopt : std::optional<Duration>(n % 4 * 1s);
        page.objects.push_back({fmt::format("{}/{}", worker, n), 1, kObjectBytes, recompute});
      }
      tell(std::move(page));
    }
  }

  Core core_{{}};
  TimePoint now_;
  std::optional<TimePoint> wake_at_;
  std::multimap<TimePoint, std::function<void()>> answers_;
  std::vector<TimePoint> link_free_at_;
  std::uint64_t released_ = 0;
  Cost cost_;
};

Cost measure(std::uint64_t workers) {
  const Cost cost = Host().run(workers);
  const std::uint64_t objects = workers / 10 * kObjectsPerLeaver;
  fmt::print("| {} | {} | {} | {:.2f} s | {:.1f} ms | {} MB | {} |\n", workers, workers / 10,
             objects, to_seconds(cost.time), 1e3 * to_seconds(cost.longest_step),
             cost.heap / 1'000'000, cost.heap / objects);
  return cost;
}

}  // namespace
}  // namespace sluice::core

int main() {
  using sluice::core::measure;
  fmt::print(
      "| Workers | Noticed | Objects | Time in the core | Longest step | Memory | Bytes an object "
      "|\n");
  fmt::print("|---|---|---|---|---|---|---|\n");
  const auto small = measure(1'000);
  const auto large = measure(10'000);
  fmt::print("\nTen times the size takes {:.1f}x the time and {:.1f}x the memory.\n",
             sluice::to_seconds(large.time) / sluice::to_seconds(small.time),
             static_cast<double>(large.heap) / static_cast<double>(small.heap));
}
