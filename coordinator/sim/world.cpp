#include "coordinator/sim/world.h"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

#include "base/format.h"

namespace sluice::sim {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSource = "scenario";
// A scenario says when a worker will join, but the core may not know that.
constexpr Duration kUsualBoot = 60s;
// A drain without a deadline may wait for room for ever. The run ends after this much of that.
constexpr Duration kLongestLull = 2min;
// The core may wait longer for a Send that was lost, on a path that it believes to be slow.
constexpr Duration kLongestLullWithSends = 1h;
constexpr std::size_t kMostTicksAtOnce = 100'000;

WorkerId id_of(std::size_t w) { return w + 1; }
std::size_t index_of(WorkerId id) { return id - 1; }

}  // namespace

World::World(const Scenario& scenario, Decider decider, Narrator narrator)
    : scenario_(scenario),
      decider_(std::move(decider)),
      narrator_(std::move(narrator)),
      network_(scenario.workers.size()),
      wires_(network_, clock_,
             [this](Wires::Batch batch, bool arrived) {
               busy_until_ = std::max(busy_until_, clock_.now());
               if (!arrived && !workers_[batch.from].alive)
                 return commit_whole_objects(std::move(batch));
               post(Post::lossy, [this, arrived, batch = std::move(batch)] {
                 arrived ? commit(batch) : fail(batch.send, "the connection broke");
               });
             }),
      directory_(scenario.workers.size()),
      workers_(scenario.workers.size()),
      random_(scenario.faults.seed) {
  outcome_.workers.resize(workers_.size());
  for (std::size_t w = 0; w < workers_.size(); ++w) {
    first_object_.push_back(static_cast<ObjectId>(directory_.size()));
    for (const ObjectGroup& group : spec(w).objects) {
      for (std::uint64_t n = 0; n < group.count; ++n)
        directory_.create(group.size, group.recompute);
    }
    network_.set_bandwidth(w, spec(w).bandwidth);
  }
  first_object_.push_back(static_cast<ObjectId>(directory_.size()));
  carried_by_.resize(directory_.size());
}

Outcome World::run() {
  // Whoever is there from the start has joined before any notice.
  for (std::size_t w = 0; w < workers_.size(); ++w) {
    if (spec(w).joins_at == Duration{}) join(w);
  }
  for (std::size_t w = 0; w < workers_.size(); ++w) plan_life(w);
  for (const Edit& edit : scenario_.edits) {
    clock_.at(TimePoint{edit.at}, [this, &edit] { apply(edit); });
    busy_until_ = std::max(busy_until_, TimePoint{edit.at});
  }

  const std::function<void(Network::FlowId)> on_arrival = [this](auto flow) {
    wires_.on_arrival(flow);
  };
  for (std::size_t ticks = 0;;) {
    run_core();
    if (clock_.run_next(wake_at_.value_or(TimePoint::max()), on_arrival)) continue;
    if (!wake_at_ || (*wake_at_ > lull_ends_at() && !network_.next_arrival())) break;
    ticks = *wake_at_ > clock_.now() ? 0 : ticks + 1;
    if (ticks > kMostTicksAtOnce) throw std::logic_error("the core asks to be woken without end");
    clock_.move_to(*wake_at_);
    tell(core::Tick{});
  }
  outcome_.totals.wire_bytes = wires_.bytes_carried();
  outcome_.streams = wires_.take_streams();
  return std::move(outcome_);
}

TimePoint World::lull_ends_at() const {
  const auto awaits = [](const Worker& worker) { return !worker.awaited.empty(); };
  const TimePoint sent_until = std::ranges::any_of(workers_, awaits) ? clock_.now() : aborted_at_;
  return std::clamp(sent_until + kLongestLull, busy_until_ + kLongestLull,
                    busy_until_ + kLongestLullWithSends);
}

void World::plan_life(std::size_t w) {
  const WorkerSpec& worker = spec(w);
  const auto plan = [&](std::optional<Duration> at, Clock::Action action) {
    if (!at) return;
    clock_.at(TimePoint{*at}, std::move(action));
    busy_until_ = std::max(busy_until_, TimePoint{*at});
  };
  plan(worker.announced_at, [this] { update_expectation(+1); });
  if (worker.joins_at != Duration{}) plan(worker.joins_at, [this, w] { join(w); });
  if (worker.announced_at) plan(worker.joins_at, [this] { update_expectation(-1); });
  plan(worker.at_risk_from, [this, w] { tell(core::RiskHinted{id_of(w)}); });
  plan(worker.notice_at, [this, w] { give_notice(w); });
  plan(worker.withdrawn_at, [this, w] {
    workers_[w].notice_stands = false;
    post(Post::reliable, [this, w] { tell(core::NoticeWithdrawn{id_of(w), kSource}); });
  });
  if (worker.notice_at && worker.grace) {
    plan(*worker.notice_at + *worker.grace, [this, w] {
      if (workers_[w].notice_stands) kill(w);
    });
  }
  plan(worker.dies_at, [this, w] { kill(w); });
  for (const BandwidthChange& change : worker.bandwidth_changes) {
    plan(change.at, [this, w, &change] {
      network_.set_bandwidth(w, change.to);
      if (!workers_[w].alive) return;
      log(LogLevel::info,
          fmt::format("the link of {} changes to {}", spec(w).name, format_rate(change.to)));
    });
  }
}

void World::update_expectation(int change) {
  expected_ += change;
  tell(core::Expected{static_cast<std::uint32_t>(std::max(expected_, 0)), kUsualBoot});
}

void World::join(std::size_t w) {
  workers_[w].alive = workers_[w].member = true;
  for (ObjectId id = first_object_[w]; id < first_object_[w + 1]; ++id)
    directory_.add_holder(id, w);
  tell(core::WorkerJoined{.worker = id_of(w),
                          .name = spec(w).name,
                          .memory = spec(w).memory,
                          .parking = spec(w).parking,
                          .grace = spec(w).grace,
                          .bucket = spec(w).is_bucket ? "s3://simulated" : ""});
  if (!spec(w).zone.empty()) tell(core::SiteReported{id_of(w), {spec(w).zone}});
  tell_usage(w);
}

void World::give_notice(std::size_t w) {
  if (!outcome_.ahead) {
    CostAhead& cost = outcome_.ahead.emplace(CostAhead{.wire_bytes = wires_.bytes_carried()});
    for (std::size_t other = 0; other < workers_.size(); ++other) {
      (spec(other).parking ? cost.held_on_parking : cost.held_in_memory) +=
          directory_.bytes_on(other);
    }
  }
  workers_[w].notice_stands = true;
  const auto deliver = [this, w] {
    if (!workers_[w].notice_stands) return;
    std::optional<Duration> left = spec(w).grace;
    if (left) *left -= clock_.now() - TimePoint{*spec(w).notice_at};
    tell(core::Noticed{id_of(w), {.source = kSource, .time_left = left, .firm = spec(w).firm}});
  };
  scenario_.faults.delay_chance > 0 ? post(Post::reliable, deliver) : deliver();
}

void World::kill(std::size_t w) {
  if (!std::exchange(workers_[w].alive, false)) return;
  log(LogLevel::info, fmt::format("the machine of {} dies", spec(w).name));
  outcome_.workers[w].left_at = clock_.now().time_since_epoch();
  wires_.cut(w);
  post(Post::reliable, [this, w] {
    if (!workers_[w].member) return;
    tell(core::WorkerLost{id_of(w)});
    expel(w);
  });
}

void World::apply(const Edit& edit) {
  const Directory::Object& object = directory_.at(edit.object);
  const Worker& writer = workers_[edit.worker];
  const bool writes = edit.kind != Edit::Kind::remove;
  const std::uint64_t needed = directory_.bytes_on(edit.worker) + writer.reserved + object.size;
  const bool can_write = writer.alive && writer.gate_open && !spec(edit.worker).parking &&
                         needed <= spec(edit.worker).memory;
  if (object.holders.empty() || (writes && !can_write)) return;

  const ObjectInfo before = directory_.info(edit.object);
  auto touched = object.holders;
  if (edit.kind != Edit::Kind::copy) {
    directory_.supersede(edit.object);
    carried_by_[edit.object] = 0;
    tell(core::CopiesReported{{}, {before}});
  }
  if (writes && !directory_.holds(edit.worker, edit.object)) {
    directory_.add_holder(edit.object, edit.worker);
    report({edit.object});
  }
  touched.push_back(static_cast<std::uint32_t>(edit.worker));
  for (const std::size_t w : touched) tell_usage(w);
}

void World::run_core() {
  while (!events_.empty()) {
    const core::Event event = std::move(events_.front());
    events_.pop_front();
    const core::Step step = decider_(event, clock_.now());
    wake_at_ = step.wake_at;
    for (const core::Command& command : step.commands) {
      std::visit([this](const auto& alternative) { obey(alternative); }, command);
    }
  }
}

void World::post(Post kind, Clock::Action deliver) {
  const MessageFaults& faults = scenario_.faults;
  const auto draw = [this] { return static_cast<double>(random_() >> 11U) * 0x1p-53; };
  if (kind == Post::lossy && faults.loss_chance > 0 && draw() < faults.loss_chance) return;
  Duration delay = kOneWayDelay;
  if (faults.delay_chance > 0 && draw() < faults.delay_chance) {
    delay += from_seconds(draw() * to_seconds(faults.longest_delay));
  }
  clock_.after(delay, std::move(deliver));
}

void World::tell_usage(std::size_t w) {
  if (!workers_[w].member) return;
  const std::uint64_t bytes = directory_.bytes_on(w);
  outcome_.workers[w].most_bytes = std::max(outcome_.workers[w].most_bytes, bytes);
  tell(core::Usage{.worker = id_of(w), .bytes = bytes, .objects = directory_.objects_on(w)});
}

bool World::is_safe(ObjectId id) const {
  return std::ranges::any_of(directory_.at(id).holders,
                             [&](auto w) { return !workers_[w].leaving; });
}

// The core takes an object out of its Send when its holders change.
void World::report(const std::vector<ObjectId>& ids) {
  core::CopiesReported page;
  for (const ObjectId id : ids) {
    carried_by_[id] = 0;
    std::vector<WorkerId> holders;
    for (const std::size_t w : directory_.at(id).holders) holders.push_back(id_of(w));
    if (holders != page.holders || page.objects.size() == core::kPageObjects) {
      if (!page.objects.empty()) tell(std::move(page));
      page = {std::move(holders)};
    }
    page.objects.push_back(directory_.info(id));
  }
  if (!page.objects.empty()) tell(std::move(page));
}

void World::expel(std::size_t w) {
  Worker& worker = workers_[w];
  worker.member = false;
  if (std::exchange(worker.alive, false)) {
    outcome_.workers[w].left_at = clock_.now().time_since_epoch();
    wires_.cut(w);
  }
  core::ObjectsLost lost{id_of(w)};
  for (const ObjectId id : directory_.held_by(w)) {
    directory_.remove_holder(id, w);
    const Directory::Object& object = directory_.at(id);
    if (!object.holders.empty()) continue;
    lost.objects.push_back(directory_.info(id));
    outcome_.totals.lost_bytes += object.size;
    outcome_.totals.lost_irreplaceable_bytes += object.recompute ? 0 : object.size;
    outcome_.totals.lost_recompute_seconds += to_seconds(object.recompute.value_or(Duration{}));
  }
  tell(std::move(lost));
}

// A receiver keeps the objects that had arrived whole when their sender died.
void World::commit_whole_objects(Wires::Batch batch) {
  std::vector<ObjectRef>& objects = batch.send.objects;
  const auto cut_short = std::ranges::find_if(objects, [&](const ObjectRef& object) {
    batch.carried -= static_cast<double>(directory_.at(Directory::id_of(object)).size);
    return batch.carried <= 0;
  });
  objects.erase(cut_short, objects.end());
  if (!objects.empty()) post(Post::lossy, [this, batch = std::move(batch)] { commit(batch); });
}

void World::commit(const Wires::Batch& batch) {
  if (!workers_[batch.to].alive) return;
  std::vector<ObjectId> ids;
  bool refused = false;
  for (const ObjectRef& object : batch.send.objects) {
    const ObjectId id = Directory::id_of(object);
    // An object with no holder left has been reported lost, and a host does not revive it.
    if (!directory_.is_current(object) || directory_.at(id).holders.empty()) continue;
    const std::uint64_t size = directory_.at(id).size;
    if (!directory_.holds(batch.to, id) &&
        directory_.bytes_on(batch.to) + size > spec(batch.to).memory) {
      refused = true;
      continue;
    }
    directory_.add_holder(id, batch.to);
    if (!batch.send.is_spare) outcome_.totals.moved_bytes += size;
    if (batch.is_early) early_copies_[{id, batch.to}] = batch.from;
    ids.push_back(id);
  }
  workers_[batch.to].awaited.erase(batch.send.id);
  report(ids);
  if (refused) fail(batch.send, "no room");
  tell_usage(batch.to);
}

void World::fail(const core::Send& send, const std::string& cause) {
  workers_[index_of(send.to)].awaited.erase(send.id);
  tell(core::SendFailed{send.id, cause});
}

void World::obey(const core::Refuse& command) { expel(index_of(command.worker)); }

void World::obey(const core::SetState& command) {
  workers_[index_of(command.worker)].leaving = command.state != WorkerState::running;
  workers_[index_of(command.worker)].holding = command.state == WorkerState::holding;
}

void World::obey(const core::Admit& command) {
  workers_[index_of(command.worker)].gate_open = command.admission.open;
}

void World::obey(const core::Reserve& command) {
  workers_[index_of(command.worker)].reserved = command.bytes;
}

void World::obey(const core::ListObjects& command) {
  report(directory_.held_by(index_of(command.worker)));
}

void World::obey(const core::Sync& command) {
  post(Post::lossy, [this, command] {
    if (workers_[index_of(command.worker)].alive) tell(core::Synced{command.id, command.worker});
  });
}

void World::obey(const core::Probe& command) {
  const auto answer = [this, id = command.id](std::optional<ProbeResult> result) {
    post(Post::lossy, [this, id, result] { tell(core::Probed{id, result}); });
  };
  post(Post::lossy, [this, command, answer] {
    const std::size_t from = index_of(command.from);
    const std::size_t to = index_of(command.to);
    if (!workers_[from].alive) return;
    if (!workers_[to].alive) return answer({});
    const double rate = std::min(spec(from).bandwidth, spec(to).bandwidth);
    const Duration until_spent = from_seconds(static_cast<double>(command.most_bytes) / rate);
    wires_.probe(from, to, std::min(command.duration, until_spent), spec(from).per_object, answer);
  });
}

void World::obey(const core::Send& command) {
  Wires::Batch batch{command, index_of(command.from), index_of(command.to)};
  batch.is_early = workers_[batch.from].holding;
  batch.overhead = spec(batch.from).per_object * static_cast<Duration::rep>(command.objects.size());
  for (const ObjectRef& object : command.objects) {
    const ObjectId id = Directory::id_of(object);
    batch.bytes += directory_.at(id).size;
    carried_by_[id] = command.id;
    workers_[batch.to].awaited[command.id].push_back(id);
  }
  // With events still queued, the core does not know all that the host knows.
  if (batch.bytes > 0 && events_.empty()) {
    require(directory_.bytes_on(batch.to) + bytes_awaited(batch.to) <= spec(batch.to).memory,
            batch.to, "was sent more than its limit");
  }
  post(Post::lossy, [this, batch = std::move(batch)]() mutable {
    if (!workers_[batch.from].alive) return;
    if (workers_[batch.to].alive) return wires_.send(std::move(batch));
    post(Post::lossy, [this, send = std::move(batch.send)] { fail(send, "connection refused"); });
  });
}

std::uint64_t World::bytes_awaited(std::size_t w) const {
  std::uint64_t bytes = 0;
  for (const auto& [send, objects] : workers_[w].awaited) {
    for (const ObjectId id : objects) {
      if (carried_by_[id] == send && !directory_.holds(w, id)) bytes += directory_.at(id).size;
    }
  }
  return bytes;
}

void World::obey(const core::Abort& command) {
  aborted_at_ = clock_.now();
  for (Worker& worker : workers_) worker.awaited.erase(command.send);
  post(Post::lossy, [this, command] { wires_.abort(command.send); });
}

void World::obey(const core::DropCopies& command) {
  const std::size_t w = index_of(command.worker);
  for (const ObjectRef& object : command.objects) {
    const ObjectId id = Directory::id_of(object);
    directory_.remove_holder(id, w);
    const auto early = early_copies_.extract({id, w});
    if (early && workers_[early.mapped()].member)
      outcome_.totals.moved_bytes -= directory_.at(id).size;
    const auto holds = [&](auto other) { return workers_[other].holding; };
    require(is_safe(id) || std::ranges::any_of(directory_.at(id).holders, holds), w,
            "was told to erase the only safe copy");
    report({id});
  }
  tell_usage(w);
}

void World::obey(const core::Release& command) {
  const std::size_t w = index_of(command.worker);
  const std::vector<ObjectId> held = directory_.held_by(w);
  require(std::ranges::all_of(held, [&](ObjectId id) { return is_safe(id); }), w,
          "was released with an unsafe object");
  expel(w);
}

void World::obey(const core::Note& command) { log(command.level, command.message); }

void World::log(LogLevel level, std::string text) {
  if (narrator_) narrator_({clock_.now().time_since_epoch(), level, std::move(text)});
}

void World::require(bool holds, std::size_t w, const char* rule) const {
  if (holds) return;
  throw std::logic_error(fmt::format(
      "at {:.3f} s, {} {}", to_seconds(clock_.now().time_since_epoch()), spec(w).name, rule));
}

}  // namespace sluice::sim
