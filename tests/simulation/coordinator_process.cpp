#include "tests/simulation/coordinator_process.h"

#include "base/decision.h"
#include "base/notices.h"

namespace sluice::simulation {
namespace {

namespace input = server::input;
namespace output = server::output;

constexpr std::size_t kMostStepsAtOnce = 100'000;

}  // namespace

CoordinatorProcess::CoordinatorProcess(World& world, const server::Options& options, Disk& disk,
                                       core::Cloud& cloud)
    : Process(world.environment, kCoordinatorMachine),
      world_(world),
      disk_(disk),
      cloud_(cloud),
      server_(options, [this] { return journal_; }, world.now()) {
  world_.environment.trace(machine(), "starts");
  step(input::Tick{});
  if (options.durable) disk_.records = journal_;
  world_.network.listen(*this, std::bind_front(&CoordinatorProcess::accept, this));
}

void CoordinatorProcess::crash() {
  if (!is_alive()) return;
  world_.environment.trace(machine(), "crashes");
  end();
  world_.network.close_all(*this);
  world_.history.coordinator_crashed(uncommitted_since_.value_or(world_.now()));
}

void CoordinatorProcess::accept(Socket& socket) {
  const server::ConnectionId id = ++last_connection_;
  sockets_[id] = &socket;
  socket.start({[this, id, &socket](control::Envelope envelope, TimePoint /*sent_at*/) {
                  world_.history.heard(socket.peer(), envelope.message);
                  step(input::Received{id, std::move(envelope)});
                },
                [this, id] {
                  sockets_.erase(id);
                  step(input::Closed{id, "the connection ended"});
                }});
  step(input::Accepted{id});
}

void CoordinatorProcess::step(server::Input input) {
  steps_at_once_ =
      std::exchange(stepped_at_, world_.now()) == world_.now() ? steps_at_once_ + 1 : 0;
  require(steps_at_once_ < kMostStepsAtOnce, "the server asks to be woken without end");
  server::Step step = server_.step(std::move(input), world_.now());
  for (server::Output& next : step.outputs) {
    std::visit([this](auto& kind) { carry_out(std::move(kind)); }, next);
  }
  const TimePoint wake_at = std::max(step.wake_at, world_.now());
  if (wake_at_ && *wake_at_ <= wake_at) return;
  wake_at_ = wake_at;
  after(wake_at - world_.now(), [this, wake_at] {
    if (wake_at_ != wake_at) return;
    wake_at_.reset();
    this->step(input::Tick{});
  });
}

void CoordinatorProcess::carry_out(output::Transmit out) {
  const auto it = sockets_.find(out.connection);
  if (it == sockets_.end()) return;
  const auto* failure = std::get_if<control::Failure>(&out.envelope.message);
  require(failure == nullptr || failure->code != Errc::protocol, "the protocol is broken: {}",
          failure == nullptr ? "" : failure->text);
  it->second->send(std::move(out.envelope));
}

void CoordinatorProcess::carry_out(const output::Close& out) {
  const auto closing = sockets_.extract(out.connection);
  if (closing) closing.mapped()->close();
}

void CoordinatorProcess::carry_out(const output::CheckPort& out) {
  const WorkerProcess& worker = world_.worker_at(out.address);
  const bool is_reachable = world_.network.can_reach(machine(), worker.machine());
  const bool refused = is_reachable && !worker.is_alive();
  after(is_reachable ? world_.network.latency() : 1s,
        [this, out, refused] { step(input::PortChecked{out.worker, out.closed, refused}); });
}

void CoordinatorProcess::carry_out(output::Record out) {
  uncommitted_since_ = uncommitted_since_.value_or(world_.now());
  for (auto& [key, value] : out.changes) {
    if (key.kind == journal::Kind::machine) world_.history.launch_decided(key.name);
    if (value.empty()) {
      journal_.erase(key);
    } else {
      journal_[key] = std::move(value);
    }
  }
}

void CoordinatorProcess::carry_out(output::Commit out) {
  const Duration stall = std::max(disk_.stalled_until - world_.now(), Duration{});
  after(stall + world_.environment.dice.between(100us, 5ms), [this, out] {
    if (world_.now() < disk_.full_until) return step(input::Committed{out.commit, "disk full"});
    disk_.records = journal_;
    uncommitted_since_.reset();
    step(input::Committed{out.commit});
  });
}

void CoordinatorProcess::carry_out(const output::Log& out) {
  world_.environment.trace(machine(), "{}", out.line);
  require(core() != nullptr, "{}", out.line);
}

void CoordinatorProcess::carry_out(const core::Launch& out) {
  call_provider([this, out] { return cloud_.launch(out); });
}

void CoordinatorProcess::carry_out(const core::Terminate& out) {
  world_.environment.trace(machine(), "terminates {}", out.machine);
  world_.invariants.check_termination(out.machine);
  call_provider([this, out] { return cloud_.terminate(out); });
}

void CoordinatorProcess::carry_out(const core::ListMachines& out) {
  call_provider([this, out] { return cloud_.list(out); });
}

void CoordinatorProcess::call_provider(std::function<server::Input()> call) {
  const Duration delay = world_.environment.dice.between(1ms, 200ms);
  world_.environment.clock.after(delay, [this, delay, call = std::move(call)] {
    after(delay, [this, answer = call()] { step(answer); });
  });
}

void CoordinatorProcess::carry_out(const Decision& out) {
  world_.environment.trace(machine(), "{}", log_line(out));
  // Only a client gives an operator's notice, and it has told the history already.
  if (out.kind == "notice" && out.message.find(kOperatorSource) == std::string::npos) {
    world_.history.asked_to_leave(out.subject);
  }
  if (out.kind != "worker_lost") return;
  world_.invariants.check_given_up(out.subject);
  world_.history.given_up(out.subject);
}

void CoordinatorProcess::carry_out(const DrainReport& out) {
  world_.invariants.check_report(out);
  if (out.outcome == DrainOutcome::cancelled && is_coordinator_source(out.source)) {
    world_.history.withdrawn_by_coordinator(out.worker);
  }
}

void CoordinatorProcess::carry_out(const LostTasks& out) {
  world_.invariants.check_lost_tasks(out);
}

}  // namespace sluice::simulation
