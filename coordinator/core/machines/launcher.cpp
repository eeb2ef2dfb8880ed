#include "coordinator/core/machines/launcher.h"

#include <algorithm>

#include "base/format.h"
#include "coordinator/core/machines/room.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstPoolBackoff = 1s;
constexpr Duration kLongestPoolBackoff = 30s;

}  // namespace

Launcher::Launcher(Context& context, const View& view, MachineTable& machines,
                   ExpectedWorkers& expected)
    : context_(context),
      view_(view),
      machines_(machines),
      expected_(expected),
      options_(context.options().ledger.fleet) {
  for (const std::string& name : options_.pools) pools_.push_back({name});
  if (pools_.empty()) pools_.emplace_back();
}

void Launcher::run(std::uint32_t target) {
  review_launches();
  const MachineTally tally = machines_.tally();
  charged_ = tally.charged;
  std::uint32_t capacity = tally.capacity();

  // Above the target, a leaver is still replaced if its data would otherwise have nowhere to go.
  const bool short_of_room = tally.leaving > 0 && !Room::of(view_).suffices();
  const auto holds_data = [](const Member& member) { return member.objects > 0; };
  const auto must_go = [&](const Member& member) {
    return view_.drains.at(member.id).notices.deadline().has_value();
  };
  for (Machine& machine : machines_.all()) {
    if (machine.state != MachineState::leaving || !lacks_replacement(machine)) continue;
    if (machine.retiring && !machines_.any_worker(machine, must_go)) continue;
    if (capacity >= target && !(short_of_room && machines_.any_worker(machine, holds_data)))
      continue;
    if (launch(&machine, "launched to replace " + machine.id)) ++capacity;
  }
  while (capacity < target &&
         launch(nullptr, fmt::format("launched to reach the target of {}", target))) {
    ++capacity;
  }
  if (options_.hint_launches > 0) replace_hinted();

  // Only the provider's answer can tell whether a machine that it lists is ours to end.
  for (Machine* request : in_doubt_) {
    if (request->may_be_listed && pool_of(*request).retry_at <= context_.now()) ask(*request);
  }
  call_provider();
  announce();
}

void Launcher::review_launches() {
  in_doubt_.clear();
  being_retried_.clear();
  for (Machine& machine : machines_.all()) {
    if (machine.awaits_answer() && !machine.is_queued &&
        context_.now() - machine.since >= options_.boot_timeout) {
      fail(machine, "the provider did not answer");
    }
    if (machine.state == MachineState::requested && machine.in_doubt) in_doubt_.push_back(&machine);
    if (!machine.pending() || machine.slow || machine.rejoining || machine.unmatched.is_presumed)
      continue;

    Pool& pool = pool_of(machine);
    if (&pool != &pools_.back() && !machine.is_queued &&
        context_.now() - machine.opened_at >= options_.fallback_after) {
      machine.slow = true;
      avoid(pool, "a machine has not joined after " + format_duration(options_.fallback_after));
    } else if (machine.awaits_answer() && pool.failures > 0) {
      being_retried_.push_back(&pool);
    }
  }
}

bool Launcher::launch(Machine* replaced, std::string origin) {
  const auto pool = std::ranges::find_if(
      pools_, [&](const Pool& other) { return other.retry_at <= context_.now(); });
  if (pool == pools_.end() || std::ranges::count(being_retried_, &*pool) > 0) return false;

  // An earlier launch that may have worked is asked for again, so that it cannot be doubled.
  const auto earlier = std::ranges::find_if(
      in_doubt_, [&](const Machine* other) { return &pool_of(*other) == &*pool; });
  Machine* request = nullptr;
  if (earlier != in_doubt_.end()) {
    request = *earlier;
    request->slow = false;
    in_doubt_.erase(earlier);
  } else if (charged_ < options_.max) {
    request = &machines_.open(
        {.token = machines_.next_token(), .pool = pool->name, .origin = std::move(origin)});
    request->launched_at = context_.now();
    ++charged_;
  } else {
    return false;
  }

  if (replaced != nullptr) replaced->replacement = request->token;
  if (pool->failures > 0) being_retried_.push_back(&*pool);
  ask(*request);
  return true;
}

void Launcher::ask(Machine& request) {
  request.in_doubt = request.may_be_listed = false;
  request.is_queued = true;
}

void Launcher::call_provider() {
  std::vector<Machine*> queued;
  std::uint32_t under_way = 0;
  for (Machine& machine : machines_.all()) {
    if (!machine.awaits_answer()) continue;
    if (machine.is_queued) {
      queued.push_back(&machine);
    } else {
      ++under_way;
    }
  }
  if (queued.empty() && under_way == 0) throttle_.lift();

  for (Machine* request : queued) {
    // The wait for the throttle is no slowness of the pool.
    request->opened_at = context_.now();
    if (!throttle_.allows(under_way, context_.now())) continue;
    ++under_way;
    request->is_queued = false;
    request->since = context_.now();
    context_.issue(Launch{request->token, request->pool});
  }
}

// The launch keeps its pool and its token. If no call gets through, it fails in the end.
void Launcher::throttled(Machine& request, const std::string& error) {
  if (throttle_.slow_down(context_.now())) {
    context_.note(
        LogLevel::warning, {"launch_throttled"}, "the provider throttles launches",
        fmt::format("{}; the next try is in {}", error, format_duration(throttle_.pause())));
  }
  if (!request.throttled_at) request.throttled_at = context_.now();
  if (context_.now() - *request.throttled_at >= options_.boot_timeout) return fail(request, error);
  request.error = error;
  ask(request);
}

void Launcher::replace_hinted() {
  while (!hint_launches_.empty() && context_.now() - hint_launches_.front() >= 1h) {
    hint_launches_.pop_front();
  }
  const auto at_risk = [](const Member& member) { return member.at_risk; };
  for (Machine& machine : machines_.all()) {
    if (hint_launches_.size() >= options_.hint_launches) return;
    if (machine.state == MachineState::running && machine.managed() &&
        machines_.any_worker(machine, at_risk) && lacks_replacement(machine) &&
        launch(&machine, fmt::format("launched to replace {}, which is at risk", machine.id))) {
      hint_launches_.push_back(context_.now());
    }
  }
}

void Launcher::answered(const Launched& answer) {
  if (!answer.is_throttled) throttle_.speed_up();
  if (!answer.machine.empty()) recognise(answer.token, answer.machine);
  Machine* request = machines_.with_token(answer.token);
  if (request == nullptr || request->state != MachineState::requested) return;

  if (answer.is_throttled) return throttled(*request, answer.error);
  if (!answer.error.empty()) return fail(*request, answer.error);
  fail(*request, answer.machine.empty() ? "the provider had no machine to give"
                                        : "the provider answered with the id of an earlier launch");
  machines_.erase(*request);
}

void Launcher::recognise(const std::string& token, const std::string& id) {
  Machine* request = machines_.with_token(token);
  const bool ours =
      request != nullptr || token.starts_with(context_.options().ledger.token_prefix + "-");
  const Machine* known = machines_.with_id(id);
  const bool taken = known != nullptr && known->managed() && known->state != MachineState::gone;
  if (!ours || taken || (request != nullptr && request->has_id(id))) return;

  if (request != nullptr && request->id.empty()) {
    pool_of(*request).failures = 0;
    const Machine& machine = machines_.identify(*request, id);
    context_.note(LogLevel::info, {"launch", id}, fmt::format("machine {} is booting", id),
                  machine.origin);
  } else if (known == nullptr || !known->managed()) {
    Machine& machine = machines_.adopt(
        id, "made by a launch that the provider had refused, or had answered already");
    machines_.spell_as_provider(machine, id);
    context_.note(LogLevel::warning, {"adopt", id}, fmt::format("machine {} is adopted", id),
                  fmt::format("launch {} has made it after all", token));
  }
}

void Launcher::joined(const Machine& machine) {
  if (!machine.rejoining && !machine.is_overdue) last_boot_ = context_.now() - machine.opened_at;
}

void Launcher::never_joined(const Machine& machine) {
  Pool& pool = pool_of(machine);
  // An overdue machine may well have had a worker, so it says nothing of its pool.
  if (machine.rejoining || machine.is_overdue) return;
  if (&pool != &pools_.back()) return avoid(pool, "a machine never joined");
  pool.retry_at = std::max(pool.retry_at, context_.now() + kFirstPoolBackoff);
}

void Launcher::fail(Machine& request, std::string failure) {
  request.in_doubt = true;
  request.is_queued = false;
  request.throttled_at.reset();
  request.since = context_.now();
  request.error = failure;
  Pool& pool = pool_of(request);
  // Launches that fail together are one failure.
  if (pool.retry_at > context_.now()) return;
  const Duration backoff =
      std::min(kFirstPoolBackoff * (1 << std::min(pool.failures++, 8U)), kLongestPoolBackoff);
  pool.retry_at = context_.now() + backoff;
  pool.failure = std::move(failure);
  context_.note(LogLevel::warning, {"launch_failed", pool.name},
                pool.name.empty() ? "cannot launch" : "cannot launch in pool " + pool.name,
                fmt::format("{}; the next try is in {}", pool.failure, format_duration(backoff)));
}

void Launcher::avoid(Pool& pool, std::string failure) {
  pool.retry_at = context_.now() + options_.boot_timeout;
  pool.failure = std::move(failure);
  context_.note(LogLevel::warning, {"pool_avoided", pool.name},
                fmt::format("pool {} is passed over for {}", pool.name,
                            format_duration(options_.boot_timeout)),
                pool.failure);
}

// Tells the plan which replacements to expect.
void Launcher::announce() {
  std::uint32_t count = 0;
  TimePoint due = TimePoint::max();
  for (const Machine& machine : machines_.all()) {
    if (!machine.pending() || machine.was_leaving()) continue;
    if (machine.unmatched.is_presumed || machine.is_overdue) continue;
    ++count;
    due = std::min(due, machine.opened_at + last_boot_);
  }
  if (expected_.set_launches(count, due)) context_.request_plan();
}

// A restored launch may be from a pool that is no longer configured.
Launcher::Pool& Launcher::pool_of(const Machine& machine) {
  const auto it = std::ranges::find(pools_, machine.pool, &Pool::name);
  return it == pools_.end() ? pools_.back() : *it;
}

bool Launcher::lacks_replacement(const Machine& machine) {
  const Machine* replacement = machines_.with_token(machine.replacement);
  if (replacement == nullptr) return true;
  const bool on_its_way = replacement->pending() && !replacement->slow;
  return !on_its_way && replacement->workers.empty() && !replacement->left_in_order;
}

}  // namespace sluice::core
