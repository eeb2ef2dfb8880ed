#include "tests/coordinator/server/server_host.h"

#include <algorithm>
#include <utility>

namespace sluice::server {

using namespace std::chrono_literals;

ServerHost::ServerHost(Options options) : options_(std::move(options)) {
  options_.core.unix_epoch = 1e9;
  restart();
}

void ServerHost::restart() {
  for (Peer& peer : peers_) peer.is_open = false;
  commit_.reset();
  records_ = committed;
  server = std::make_unique<Server>(options_, [this] { return records_; }, now_);
  step(input::Tick{});
}

void ServerHost::step(Input input) {
  inputs_.push_back(std::move(input));
  if (std::exchange(stepping_, true)) return;
  for (; !inputs_.empty(); inputs_.pop_front()) {
    const Step step = server->step(std::move(inputs_.front()), now_);
    wake_at_ = step.wake_at;
    for (const Output& output : step.outputs) {
      std::visit([this](const auto& kind) { carry_out(kind); }, output);
    }
  }
  stepping_ = false;
}

void ServerHost::run_for(Duration time) {
  const TimePoint until = now_ + time;
  while (std::min(wake_at_, beat_at_) <= until) {
    now_ = std::max(now_, std::min(wake_at_, beat_at_));
    wake_at_ <= now_ ? step(input::Tick{}) : beat();
  }
  now_ = until;
}

void ServerHost::pause(Duration time) {
  now_ += time;
  step(input::Tick{});
}

void ServerHost::beat() {
  beat_at_ = now_ + 1s;
  for (const Worker& worker : workers_) say(*worker.peer, worker.load);
}

ServerHost::Peer& ServerHost::connect() {
  Peer& peer = peers_.emplace_back(Peer{peers_.size() + 1});
  step(input::Accepted{peer.connection});
  return peer;
}

void ServerHost::reset(Peer& peer) {
  peer.is_open = false;
  step(input::Closed{peer.connection, "reset"});
}

void ServerHost::say(const Peer& peer, control::Message message) {
  if (peer.is_open) step(input::Received{peer.connection, {0, std::move(message)}});
}

ServerHost::Call ServerHost::ask(const Peer& peer, control::Message request) {
  const Call call{&peer, ++last_request_};
  step(input::Received{peer.connection, {call.request, std::move(request)}});
  return call;
}

ServerHost::Worker& ServerHost::join(const std::string& name, bool parking) {
  Worker& worker = workers_.emplace_back();
  const auto id = static_cast<std::uint16_t>(workers_.size());
  worker.join = {.worker = id,
                 .name = name,
                 .memory = 1'000'000'000,
                 .address = {"127.0.0.1", id},
                 .parking = parking,
                 .process = id,
                 .knows_buckets = name != "old",
                 .takes_values = name != "old"};
  rejoin(worker);
  return worker;
}

ServerHost::Worker& ServerHost::join_bucket(std::uint64_t highest_version) {
  Worker& worker = workers_.emplace_back();
  const auto id = static_cast<std::uint16_t>(workers_.size());
  worker.join = {.worker = id,
                 .name = "bucket",
                 .memory = 1'000'000'000'000,
                 .address = {"127.0.0.1", id},
                 .parking = true,
                 .process = id,
                 .bucket = BucketAddress{"s3://bucket", "", "region"},
                 .highest_version = highest_version};
  rejoin(worker);
  return worker;
}

void ServerHost::rejoin(Worker& worker) {
  worker.peer = &connect();
  // As from a real worker, the objects come before the answer to any Sync.
  inputs_.emplace_back(input::Received{worker.peer->connection, {++last_request_, worker.join}});
  ask(*worker.peer, control::Held{worker.objects});
}

ObjectInfo ServerHost::put(Worker& worker, const std::string& key, std::uint64_t size) {
  const Call begun = ask(control::BeginPut{key, size, {}, worker.join.name});
  ObjectInfo object{key, begun.answer<control::Placement>().version, size};
  worker.objects.push_back(object);
  say(*worker.peer, control::Stored{{transfer::Origin::Kind::write, object.version}, {object}});
  std::ignore = ask(*begun.peer, control::EndPut{object.version, true}).answer<control::Done>();
  return object;
}

void ServerHost::deliver(const control::Send& send, const Worker& from, Worker& to) {
  control::Stored stored{{transfer::Origin::Kind::drain, send.id}};
  for (const ObjectInfo& object : from.objects) {
    if (std::ranges::count(send.objects, object.key, &ObjectRef::key) == 0) continue;
    stored.objects.push_back(object);
    to.objects.push_back(object);
  }
  say(*to.peer, std::move(stored));
}

std::vector<std::string> ServerHost::keys() {
  std::vector<std::string> found;
  for (const ListedObject& one : ask(control::List{}).answer<control::Listing>().objects) {
    found.push_back(one.object.key);
  }
  return found;
}

void ServerHost::carry_out(const output::Transmit& out) {
  Peer& peer = peers_.at(out.connection - 1);
  const auto& [request, message] = out.envelope;
  if (!peer.is_open) return;
  if (request != 0) {
    peer.answers[request] = message;
    return;
  }
  peer.commands.push_back(message);
  const auto worker = std::ranges::find(workers_, &peer, &Worker::peer);
  if (worker != workers_.end()) obey(*worker, message);
}

void ServerHost::obey(Worker& worker, const control::Message& command) {
  if (const auto* alive = std::get_if<control::Alive>(&command)) {
    worker.join.last_epoch = alive->epoch;
  } else if (const auto* remember = std::get_if<control::Remember>(&command)) {
    worker.join.record = remember->record;
  } else if (const auto* fallback = std::get_if<control::Fallback>(&command)) {
    worker.join.learnt = fallback->notices;
  } else if (const auto* probe = std::get_if<control::Probe>(&command)) {
    say(*worker.peer, control::Probed{probe->id, ProbeResult{.bulk = {40'000'000, 1, 40ms}}});
  } else if (std::holds_alternative<control::Sync>(command) && worker.answers_syncs) {
    say(*worker.peer, control::Synced{worker.not_durable_because});
  }
}

void ServerHost::carry_out(const output::Close& out) {
  peers_.at(out.connection - 1).is_open = false;
}

void ServerHost::carry_out(const output::CheckPort& out) {
  const Worker& worker = workers_.at(out.address.port - 1);
  step(input::PortChecked{out.worker, out.closed, worker.port_refuses});
}

void ServerHost::carry_out(const output::Record& out) {
  for (const auto& [key, value] : out.changes) {
    records_.erase(key);
    if (!value.empty()) records_[key] = value;
  }
}

void ServerHost::carry_out(const output::Commit& out) {
  commit_ = {out.commit, records_};
  if (disk != Disk::slow) finish_commit();
}

void ServerHost::finish_commit() {
  auto [number, records] = std::exchange(commit_, {}).value();
  if (disk == Disk::full) return step(input::Committed{number, "No space left on device"});
  committed = std::move(records);
  step(input::Committed{number});
}

}  // namespace sluice::server
