#include "coordinator/server/sessions.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/format.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

// A dying process may close its port a moment after its connection, so the check is repeated.
constexpr Duration kShortestCheckPause = 10ms;
constexpr Duration kLongestCheckPause = 1s;
// The receipts for a solo drain may be this far behind the end of its leaver.
constexpr Duration kReceiptsArriveWithin = 250ms;
// Each change costs a list for every worker, so the work grows with the square of their number. A
// larger fleet hears of changes with the next beat.
constexpr std::size_t kLargestFleetToldAtOnce = 32;

}  // namespace

Session* Sessions::find(WorkerId worker) {
  const auto it = sessions_.find(worker);
  return it == sessions_.end() ? nullptr : &it->second;
}

Session* Sessions::on(ConnectionId connection) {
  const auto it = by_connection_.find(connection);
  return it == by_connection_.end() ? nullptr : it->second;
}

const Session& Sessions::named(const std::string& name) const {
  for (const auto& [id, session] : sessions_) {
    if (session.name == name) return session;
  }
  throw Error(Errc::not_found, fmt::format("no worker is named \"{}\"", name));
}

WorkerId Sessions::solo_sender(WorkerId id) const {
  if (sessions_.contains(id)) return id;
  const auto it =
      std::ranges::find(sessions_, id, [](const auto& one) { return one.second.alias; });
  return it == sessions_.end() ? 0 : it->first;
}

void Sessions::restore(WorkerId worker, std::string name, Endpoint address) {
  check_port_later(sessions_[worker] = {.id = worker,
                                        .name = std::move(name),
                                        .address = std::move(address),
                                        .disconnected_at = context_.now()});
}

Session& Sessions::connect(WorkerId worker, ConnectionId connection, const control::Join& join) {
  Session& session = sessions_[worker];
  session.id = worker;
  session.name = join.name;
  session.machine = join.machine;
  session.address = join.address;
  session.parking = join.parking;
  session.knows_buckets = join.knows_buckets;
  session.takes_values = join.takes_values;
  session.bucket = join.bucket;
  if (join.has_own_store && !std::exchange(session.has_own_store, true)) ++own_stores_;
  session.alias = join.worker;
  session.state = Session::State::resuming;
  session.connection = connection;
  session.resumed = {.worker = worker, .learnt = join.learnt};
  by_connection_[connection] = &session;
  tell(session, control::Alive{epoch_});
  return session;
}

void Sessions::set_live(Session& session) {
  session.state = Session::State::live;
  peers_changed_ = true;
}

void Sessions::identify_machine(Session& session, const std::string& machine) {
  if (!session.machine.empty()) return;
  session.machine = machine;
  peers_changed_ = true;
}

void Sessions::disconnect(Session& session, const std::string& cause) {
  context_.post(core::Disconnected{session.id, cause});
  drop_connection(session);
  check_port_later(session);
}

void Sessions::erase(Session& session) {
  drop_connection(session);
  if (session.has_own_store) --own_stores_;
  sessions_.erase(WorkerId{session.id});
  peers_changed_ = true;
}

void Sessions::drop_connection(Session& session) {
  by_connection_.erase(session.connection);
  session.state = Session::State::disconnected;
  session.disconnected_at = context_.now();
  for (const auto& then : std::exchange(session.syncs, {})) then(false);
}

void Sessions::check_port_later(const Session& session) {
  if (session.address.port == 0) return;
  const Duration gone_for = context_.now() - session.disconnected_at;
  const Duration pause = std::clamp(gone_for / 2, kShortestCheckPause, kLongestCheckPause);
  port_checks_.emplace(context_.now() + pause,
                       output::CheckPort{session.id, session.connection, session.address});
}

Session* Sessions::on(const input::PortChecked& event) {
  Session* session = find(event.worker);
  // A worker that has connected again since has no use for the answer.
  if (session == nullptr || session->connection != event.closed) return nullptr;
  if (event.refused && !may_have_unreported_copies(*session)) return session;
  check_port_later(*session);
  return nullptr;
}

// A leaver may have exited because its solo drain was complete. Its loss waits for the word of the
// possible receivers, so that its report does not call objects lost that they hold.
bool Sessions::may_have_unreported_copies(const Session& leaver) const {
  if (!context_.core().open_drain(leaver.id)) return false;
  const TimePoint now = context_.now();
  if (now < leaver.disconnected_at + kReceiptsArriveWithin) return true;
  if (leaver.connection == 0 && now < started_at_ + kTimeToRejoin) return true;
  return std::ranges::any_of(sessions_, [&](const auto& entry) {
    return !entry.second.live() && !context_.core().open_drain(entry.first);
  });
}

void Sessions::command(WorkerId worker, control::Message message) {
  const Session* session = find(worker);
  if (session != nullptr && session->live()) tell(*session, std::move(message));
}

void Sessions::tell(const Session& session, control::Message message) {
  if (session.state == Session::State::disconnected) return;
  context_.answer({session.connection}, std::move(message));
}

void Sessions::sync(Session& session, std::function<void(bool)> then) {
  if (session.state == Session::State::disconnected) return then(false);
  session.syncs.push_back(std::move(then));
  tell(session, control::Sync{});
}

void Sessions::synced(Session& session, const control::Synced& answer) {
  if (session.syncs.empty()) throw Error(Errc::protocol, "a Synced without a Sync");
  const auto then = std::move(session.syncs.front());
  session.syncs.pop_front();
  session.not_durable_because = printable(answer.not_durable_because);
  then(true);
}

std::vector<control::FallbackPeer> Sessions::locate(const std::vector<core::Share>& shares) const {
  std::vector<control::FallbackPeer> peers;
  for (const core::Share& share : shares) {
    const auto it = sessions_.find(share.to);
    if (it == sessions_.end()) continue;
    const Session& peer = it->second;
    peers.push_back(
        {peer.address, share.bytes, peer.parking, peer.machine, peer.bucket.has_value()});
  }
  return peers;
}

void Sessions::beat() {
  for (const auto& [id, session] : sessions_) tell(session, control::Alive{epoch_});
  send_peers();
}

void Sessions::run() {
  if (sessions_.size() <= kLargestFleetToldAtOnce) send_peers();
  while (wake_at() <= context_.now()) {
    context_.emit(std::move(port_checks_.extract(port_checks_.begin()).mapped()));
  }
}

TimePoint Sessions::wake_at() const {
  return port_checks_.empty() ? TimePoint::max() : port_checks_.begin()->first;
}

void Sessions::send_peers() {
  if (!std::exchange(peers_changed_, false)) return;
  const control::Peers peers{locate(context_.core().fallback_peers())};
  for (const auto& [id, session] : sessions_) command(id, peers);
}

}  // namespace sluice::server
