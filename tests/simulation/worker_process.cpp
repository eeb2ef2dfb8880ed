#include "tests/simulation/worker_process.h"

#include <algorithm>

#include <fmt/format.h>

namespace sluice::simulation {
namespace {

using transfer::Origin;

// As in the transfer engine.
constexpr Duration kStallTimeout = 5s;
constexpr Duration kStallCheckEvery = 200ms;

class NoBytes final : public Allocator {
 public:
  std::byte* allocate(std::size_t /*size*/) noexcept override { return &never_read_; }
  void deallocate(std::byte* /*bytes*/, std::size_t /*size*/) noexcept override {}

 private:
  std::byte never_read_{};
};

}  // namespace

WorkerProcess::WorkerProcess(World& world, WorkerSpec spec, const std::vector<ObjectInfo>& parked)
    : Process(world.environment, spec.machine),
      world_(world),
      spec_(std::move(spec)),
      id_(world.workers.size() + 1),
      history_(world.history.add_worker(*this, spec_.name)),
      store_(spec_.memory, std::make_shared<NoBytes>(),
             std::bind_front(&WorkerProcess::on_commit, this)),
      agent_({"coordinator", 1}, [this](std::size_t part) { return store_.list(part); }) {
  world_.workers.push_back(this);
  for (const ObjectInfo& object : parked) {
    for (const ObjectInfo& kept : store_.keep({store_.reserve(object, {}).value()})) {
      world_.history.copy_made(history_, kept);
    }
  }
}

void WorkerProcess::start() {
  step(worker::input::Start{{.worker = id_,
                             .name = spec_.name,
                             .machine = spec_.machine,
                             .memory = spec_.memory,
                             .address = {spec_.machine, static_cast<std::uint16_t>(id_)},
                             .parking = spec_.parking,
                             .takes_values = !spec_.parking}});
  tick();
}

void WorkerProcess::kill() {
  if (!is_alive()) return;
  world_.environment.trace(spec_.name, "is killed");
  world_.invariants.check_kill(history_);
  stop({.by_accident = true});
}

void WorkerProcess::stop(History::Cause cause) {
  end();
  world_.network.close_all(*this);
  for (Transfer& transfer : transfers_) transfer.slots.clear();
  for (const ObjectInfo& object : objects()) {
    world_.invariants.check_destruction(history_, object, cause);
    world_.history.copy_destroyed(history_, object, cause);
  }
  world_.history.ended(history_);
}

void WorkerProcess::notice(const Notice& notice) {
  world_.history.noticed(history_, notice);
  run([this, notice, given_at = world_.now()]() mutable {
    Notice heard = notice;
    if (heard.time_left) {
      heard.time_left = std::max(*heard.time_left - (world_.now() - given_at), Duration{});
    }
    step(heard);
  });
}

void WorkerProcess::withdraw(const std::string& source) {
  world_.history.withdrawn(history_);
  run([this, source] { step(control::Withdraw{source}); });
}

void WorkerProcess::try_task(const std::string& key, const TaskEstimate& estimate) {
  if (!is_running() || !agent_.try_start_task(estimate, world_.now())) return;
  const worker::PutId put = ++last_put_;
  tasks_[put] = {estimate};
  step(worker::input::LoadChanged{});
  after(estimate.duration, [this, put, key, bytes = estimate.output_bytes] {
    step(worker::input::Put{put, {key, bytes}, bytes});
  });
}

bool WorkerProcess::write(const ObjectInfo& object, std::function<void()> then) {
  const Origin origin{Origin::Kind::write, object.version};
  const auto slot = store_.reserve(object, origin);
  if (!slot) return false;
  after(from_seconds(static_cast<double>(object.size) / spec_.rate),
        [this, slot, origin, then = std::move(then)] {
          store_.commit({*slot}, origin);
          then();
        });
  return true;
}

void WorkerProcess::step(worker::Input input) {
  for (worker::Output& output : agent_.step(std::move(input), world_.now())) {
    std::visit([this](auto& kind) { carry_out(std::move(kind)); }, output);
  }
}

void WorkerProcess::tick() {
  after(worker::kTickInterval, [this] {
    tick();
    step(worker::input::Tick{});
  });
}

void WorkerProcess::on_commit(std::vector<ObjectInfo> objects, Origin origin) {
  for (const ObjectInfo& object : objects) world_.history.copy_made(history_, object);
  step(control::Stored{origin, std::move(objects)});
}

void WorkerProcess::carry_out(worker::output::Connect out) {
  world_.network.connect(*this, [this, connection = out.connection](Socket* socket) {
    const auto on_closed = [this, connection] {
      step(worker::input::Disconnected{connection, {Errc::unreachable, "no connection"}});
    };
    if (socket == nullptr) return on_closed();
    socket_ = socket;
    socket->start({[this, connection](control::Envelope envelope, TimePoint sent_at) {
                     world_.invariants.check_command(history_, envelope.message);
                     world_.history.told(history_, envelope.message);
                     ordered_at_ = sent_at;
                     step(worker::input::Received{connection, std::move(envelope)});
                     ordered_at_.reset();
                   },
                   on_closed});
    step(worker::input::Connected{connection, {spec_.machine}});
  });
}

void WorkerProcess::carry_out(worker::output::Disconnect /*out*/) { socket_->close(); }

void WorkerProcess::carry_out(worker::output::Transmit out) {
  socket_->send(std::move(out.envelope));
}

void WorkerProcess::carry_out(const worker::output::Started& out) {
  if (!out.error) return;
  world_.environment.trace(spec_.name, "cannot start: {}", out.error->what());
  // What it has parked stays on its disk, but no longer in the fleet.
  stop({.by_accident = spec_.parking});
}

void WorkerProcess::carry_out(const worker::output::StoreResult& out) {
  tasks_.at(out.put).result = out.object;
  if (write(out.object, [this, put = out.put] { step(worker::input::ResultStored{put}); })) return;
  after({}, [this, put = out.put] {
    step(worker::input::ResultStored{put, store_.room_for_writes()});
  });
}

void WorkerProcess::carry_out(const control::Store& out) {
  const Origin origin{Origin::Kind::write, out.object.version};
  if (const auto slot = store_.reserve(out.object, origin)) store_.commit({*slot}, origin);
}

void WorkerProcess::carry_out(const worker::output::PutEnded& out) {
  const Task task = tasks_.extract(out.put).mapped();
  if (!out.error) world_.history.acknowledged(task.result);
  agent_.end_task(out.error ? task.estimate.output_bytes : 0);
  after({}, [this] { step(worker::input::LoadChanged{}); });
}

void WorkerProcess::carry_out(worker::output::StartSend out) {
  Transfer& transfer = transfers_.emplace_back(Transfer{std::move(out)});
  after(world_.network.latency(), [this, &transfer] { advance(transfer, world_.now()); });
}

void WorkerProcess::advance(Transfer& transfer, TimePoint progress_at) {
  if (transfer.has_ended) return;
  WorkerProcess& peer = world_.worker_at(transfer.send.peer);
  const bool is_reachable = world_.network.can_reach(machine(), peer.machine());
  history_.has_stalled |= !is_reachable;
  if (!is_reachable || !peer.is_running()) {
    if ((is_reachable && !peer.is_alive()) || world_.now() - progress_at >= kStallTimeout) {
      return end_transfer(transfer, Error(Errc::unreachable, "the peer does not answer"));
    }
    return after(kStallCheckEvery,
                 [this, &transfer, progress_at] { advance(transfer, progress_at); });
  }

  Duration delay = world_.network.latency();
  if (transfer.stage == Stage::acknowledge) return end_transfer(transfer, transfer.error);
  if (transfer.stage == Stage::offer) {
    delay += offer(transfer, peer);
    transfer.stage = Stage::commit;
  } else {
    transfer.stage = Stage::acknowledge;
    peer.store_.commit(std::exchange(transfer.slots, {}),
                       {Origin::Kind::drain, transfer.send.tag.id});
  }
  after(delay, [this, &transfer] { advance(transfer, world_.now()); });
}

// Returns how long the objects that the peer takes will be on their way.
Duration WorkerProcess::offer(Transfer& transfer, WorkerProcess& peer) {
  const Origin origin{Origin::Kind::drain, transfer.send.tag.id};
  double bytes = 0;
  for (const ObjectRef& object : transfer.send.objects) {
    const auto payload = store_.open(object);
    if (!payload) {
      transfer.error.emplace(Errc::not_found, "the object is not here");
      continue;
    }
    std::optional<transfer::Slot> slot;
    if (!control::solo_sender(origin) || peer.agent_.accepts_solo_sends()) {
      if (control::solo_sender(origin)) peer.step(worker::input::SoloOffered{});
      slot = peer.store_.reserve(payload->info, origin);
    }
    if (!slot) {
      transfer.error.emplace(Errc::no_room, "the peer has no room");
      continue;
    }
    if (!slot->complete) bytes += static_cast<double>(payload->info.size);
    transfer.slots.push_back(std::move(*slot));
  }
  link_free_at_ = std::max(link_free_at_, world_.now()) + from_seconds(bytes / spec_.rate);
  return link_free_at_ - world_.now();
}

void WorkerProcess::end_transfer(Transfer& transfer, std::optional<Error> error) {
  if (std::exchange(transfer.has_ended, true)) return;
  transfer.slots.clear();
  if (error) {
    world_.environment.trace(spec_.name, "cannot send to {}: {}",
                             world_.worker_at(transfer.send.peer).spec().name, error->what());
  }
  after({}, [this, &transfer, error = std::move(error)] {
    step(worker::input::SendEnded{transfer.send.tag, error});
  });
}

// Bytes that are on the wire already may still arrive.
void WorkerProcess::carry_out(worker::output::AbortSends out) {
  for (Transfer& transfer : transfers_) {
    if (transfer.send.tag.id != out.id) continue;
    after(world_.environment.dice.between({}, 50ms),
          [this, &transfer] { end_transfer(transfer, Error(Errc::cancelled, "aborted")); });
  }
}

void WorkerProcess::carry_out(const worker::output::StartProbe& out) {
  const WorkerProcess& peer = world_.worker_at(out.probe.peer);
  std::optional<ProbeResult> result;
  if (peer.is_running() && world_.network.can_reach(machine(), peer.machine())) {
    const auto bytes = static_cast<std::uint64_t>(spec_.rate * to_seconds(out.probe.duration));
    result = {.round_trip = 1ms, .bulk = {bytes, 1, out.probe.duration}, .small = {0, 100, 1ms}};
  }
  after(out.probe.duration, [this, out, result] {
    step(worker::input::ProbeEnded{out.connection, {out.probe.id, result}});
  });
}

void WorkerProcess::carry_out(worker::output::Flush out) {
  after(spec_.parking ? 5ms : 0ms, [this, out] { step(worker::input::Flushed{out.connection}); });
}

void WorkerProcess::carry_out(const worker::output::Log& out) {
  world_.environment.trace(spec_.name, "{}", out.line);
}

void WorkerProcess::carry_out(worker::output::Exit /*out*/) {
  world_.invariants.check_exit(history_, tasks_.size());
  stop({.ordered_at = ordered_at_});
}

void WorkerProcess::carry_out(const control::Erase& out) {
  for (const ObjectRef& object : out.objects) {
    const auto payload = store_.open(object);
    if (!payload) continue;
    store_.erase(object);
    world_.invariants.check_destruction(history_, payload->info, {.ordered_at = ordered_at_});
    world_.history.copy_destroyed(history_, payload->info, {.ordered_at = ordered_at_});
  }
}

void WorkerProcess::carry_out(control::Reserve out) { store_.set_reserved(out.bytes); }

}  // namespace sluice::simulation
