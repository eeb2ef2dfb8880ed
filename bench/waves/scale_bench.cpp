// What the core costs its host in a very large wave, and in one a tenth of that size. A tenth of
// the workers are noticed together, each with 10,000 objects, and the wave is played to its end.
// With protection the core knows every object, so each worker then has 1,000 larger ones.
//
//   scale_bench [MODE]

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

#include <fmt/core.h>
#include <malloc.h>

#include "base/overloaded.h"
#include "base/settings.h"
#include "coordinator/core/core.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kObjectsPerLeaver = 10'000;
constexpr std::uint64_t kBytesEach = 10'000'000'000;
// Links carry a byte each nanosecond, so this moves about half of a worker's data.
constexpr Duration kShortestNotice = 7s;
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
  Duration time_before_wave{};
  Duration longest_step{};
  std::size_t heap = 0;
};

// A host that does next to nothing itself: every link is free, and every Send arrives.
class Host {
 public:
  explicit Host(Protect mode)
      : protects_(mode != Protect::off),
        objects_each_(protects_ ? kObjectsPerLeaver / 10 : kObjectsPerLeaver),
        core_({.policy = {.protect = mode}}) {}

  Cost run(std::uint64_t workers) {
    const std::uint64_t leavers = workers / 10;
    link_free_at_.resize(workers + 1);
    is_listed_.resize(workers + 1);
    is_gone_.resize(workers + 1);
    if (protects_) copies_.resize((workers + 1) * objects_each_);
    const std::size_t heap_before = heap_bytes();
    for (WorkerId id = 1; id <= workers; ++id) {
      const std::uint64_t objects = id % 10 == 0 || protects_ ? objects_each_ : id * 7919 % 40'000;
      tell(WorkerJoined{.worker = id,
                        .name = fmt::format("worker-{}", id),
                        .memory = kMemory,
                        .grace = kShortestNotice});
      tell(Usage{.worker = id, .bytes = objects * object_bytes(), .objects = objects});
    }
    run_until(now_ + (protects_ ? 60s : 10s));
    cost_.time_before_wave = cost_.time;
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
  [[nodiscard]] std::uint64_t object_bytes() const { return kBytesEach / objects_each_; }

  // An object's version is its number, which also tells where it was made.
  [[nodiscard]] ObjectInfo object(std::uint64_t number) const {
    const std::uint64_t n = number % objects_each_;
    const auto recompute = n % 4 == 0 ? std::nullopt : std::optional<Duration>(n % 4 * 1s);
    return {fmt::format("{}/{}", number / objects_each_, n), number, object_bytes(), recompute};
  }

  // Without protection an object is sent only once, so its copies need not be kept here.
  void report(const std::vector<ObjectRef>& objects, WorkerId gained, WorkerId dropped) {
    std::map<std::vector<WorkerId>, CopiesReported> pages;
    for (const ObjectRef& one : objects) {
      std::vector<WorkerId> holders{one.version / objects_each_};
      if (protects_) {
        Copies& copies = copies_[one.version];
        for (auto& holder : copies) holder = holder == dropped || is_gone_[holder] ? 0 : holder;
        copies.at(std::ranges::find(copies, 0U) - copies.begin()) =
            static_cast<std::uint32_t>(gained);
        std::ranges::copy_if(copies, std::back_inserter(holders), std::identity{});
      } else {
        holders.push_back(gained);
      }
      pages.try_emplace(holders, CopiesReported{holders})
          .first->second.objects.push_back(object(one.version));
    }
    for (auto& [holders, page] : pages) tell(std::move(page));
  }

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
                            [&](DropCopies& drop) {
                              answers_.emplace(now_, [this, drop = std::move(drop)] {
                                report(drop.objects, 0, drop.worker);
                              });
                            },
                            [&](const Release& release) {
                              is_gone_[release.worker] = true;
                              ++released_;
                            },
                            [](const auto&) {}},
                 command);
    }
  }

  void answer(const Probe& probe) {
    const ProbeResult result{
        .bulk = {static_cast<std::uint64_t>(probe.duration.count()), 1, probe.duration}};
    answers_.emplace(now_ + probe.duration,
                     [this, probe, result] { tell(Probed{probe.id, result}); });
  }

  void answer(Send send) {
    TimePoint& free_at = link_free_at_[send.from];
    free_at = std::max(free_at, now_) + Duration{object_bytes() * send.objects.size()};
    answers_.emplace(free_at, [this, send = std::move(send)] { report(send.objects, send.to, 0); });
  }

  // The core has heard of every change since an earlier listing.
  void list(WorkerId worker) {
    if (is_listed_[worker]) return;
    is_listed_[worker] = true;
    for (std::uint64_t n = 0; n < objects_each_;) {
      CopiesReported page{{worker}};
      for (; n < objects_each_ && page.objects.size() < kPageObjects; ++n) {
        page.objects.push_back(object(worker * objects_each_ + n));
      }
      tell(std::move(page));
    }
  }

  // The workers that an object has been sent to, and then zeros.
  using Copies = std::array<std::uint32_t, 4>;

  bool protects_;
  std::uint64_t objects_each_;
  Core core_;
  std::vector<Copies> copies_;
  std::vector<bool> is_listed_;
  std::vector<bool> is_gone_;
  TimePoint now_;
  std::optional<TimePoint> wake_at_;
  std::multimap<TimePoint, std::function<void()>> answers_;
  std::vector<TimePoint> link_free_at_;
  std::uint64_t released_ = 0;
  Cost cost_;
};

Cost measure(std::uint64_t workers, Protect mode) {
  const Cost cost = Host(mode).run(workers);
  const std::uint64_t objects = workers / 10 * kObjectsPerLeaver;
  fmt::print("| {} | {} | {} | {:.2f} s | {:.2f} s | {:.1f} ms | {} MB | {} |\n", workers,
             workers / 10, objects, to_seconds(cost.time_before_wave), to_seconds(cost.time),
             1e3 * to_seconds(cost.longest_step), cost.heap / 1'000'000, cost.heap / objects);
  std::fflush(stdout);
  return cost;
}

}  // namespace
}  // namespace sluice::core

int main(int argc, char** argv) {
  using sluice::core::measure;
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  const sluice::Protect mode =
      words.empty() ? sluice::Protect::off : sluice::parse_protect(words[0]);
  fmt::print(
      "| Workers | Noticed | Objects | Before the wave | Time in the core | Longest step | Memory "
      "| Bytes an object |\n|---|---|---|---|---|---|---|---|\n");
  const auto small = measure(1'000, mode);
  const auto large = measure(10'000, mode);
  fmt::print("\nTen times the size takes {:.1f}x the time and {:.1f}x the memory.\n",
             sluice::to_seconds(large.time) / sluice::to_seconds(small.time),
             static_cast<double>(large.heap) / static_cast<double>(small.heap));
}
