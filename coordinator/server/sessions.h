#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "coordinator/server/context.h"

namespace sluice::server {

// A member, from its first Join until it is released or given up. It outlasts its connections.
struct Session {
  enum class State {
    disconnected,
    resuming,  // it has joined again, and is reporting its notices and objects
    live,
  };

  WorkerId id = 0;
  std::string name;
  std::string machine;
  // Its port is 0 if the session was restored from a record without an address.
  Endpoint address;
  bool parking = false;
  bool knows_buckets = false;
  bool takes_values = false;
  std::optional<BucketAddress> bucket;
  bool has_own_store = false;
  // As in its latest StoreChanged.
  ObjectStore::Totals unreported;
  ObjectStore::Totals invalid;
  State state = State::disconnected;
  // The current connection, or the last one.
  ConnectionId connection = 0;
  TimePoint disconnected_at;
  // A worker of the first release has another id for each connection, and uses it in solo sends.
  WorkerId alias = 0;
  control::Load load;
  // Gathers its notices while it is resuming.
  core::Resumed resumed;
  // What to do at each Synced that is due, in order.
  std::deque<std::function<void(bool confirmed)>> syncs;
  // As of its latest Synced.
  std::string not_durable_because;

  [[nodiscard]] bool live() const { return state == State::live; }
};

// Keeps each worker's session across its connections, and finds out whether one that has
// disconnected is dead.
class Sessions {
 public:
  static constexpr std::chrono::milliseconds kBeatInterval{500};
  // Several times what a worker waits between two attempts to join.
  static constexpr std::chrono::milliseconds kTimeToRejoin{1500};

  Sessions(Context& context, std::uint64_t epoch)
      : context_(context), epoch_(epoch), started_at_(context.now()) {}

  [[nodiscard]] Session* find(WorkerId worker);
  [[nodiscard]] Session* on(ConnectionId connection);
  [[nodiscard]] const Session& at(WorkerId worker) const { return sessions_.at(worker); }
  // Throws Errc::not_found.
  [[nodiscard]] const Session& named(const std::string& name) const;
  [[nodiscard]] const std::map<WorkerId, Session>& all() const { return sessions_; }
  [[nodiscard]] bool any_own_store() const { return own_stores_ > 0; }
  // The member that uses this id in its solo sends, or 0.
  [[nodiscard]] WorkerId solo_sender(WorkerId id) const;

  // Gives a disconnected session to the leaver of a drain in the journal.
  void restore(WorkerId worker, std::string name, Endpoint address);
  // Opens or continues a session, which must be disconnected if it exists.
  Session& connect(WorkerId worker, ConnectionId connection, const control::Join& join);
  void set_live(Session& session);
  // Does nothing if the worker has a machine id already.
  void identify_machine(Session& session, const std::string& machine);
  void disconnect(Session& session, const std::string& cause);
  // Returns the worker if the check proves it dead.
  [[nodiscard]] Session* on(const input::PortChecked& event);
  void erase(Session& session);

  // Commands reach only a live worker: the core repeats them for one that resumes.
  void command(WorkerId worker, control::Message message);
  void tell(const Session& session, control::Message message);
  // Calls `then` at the worker's answer, or at once if it is or becomes disconnected.
  void sync(Session& session, std::function<void(bool confirmed)> then);
  // Throws Errc::protocol if no Sync is open.
  void synced(Session& session, const control::Synced& answer);

  [[nodiscard]] std::vector<control::FallbackPeer> locate(
      const std::vector<core::Share>& shares) const;
  // A worker has begun or ceased to leave.
  void peers_changed() { peers_changed_ = true; }

  // Shows the workers that the coordinator is alive. Call it every kBeatInterval.
  void beat();
  // Call it at the end of every step.
  void run();
  [[nodiscard]] TimePoint wake_at() const;

 private:
  void drop_connection(Session& session);
  void check_port_later(const Session& session);
  [[nodiscard]] bool may_have_unreported_copies(const Session& leaver) const;
  void send_peers();

  Context& context_;
  std::uint64_t epoch_;
  TimePoint started_at_;
  std::map<WorkerId, Session> sessions_;
  std::unordered_map<ConnectionId, Session*> by_connection_;
  std::multimap<TimePoint, output::CheckPort> port_checks_;
  std::size_t own_stores_ = 0;
  bool peers_changed_ = false;
};

}  // namespace sluice::server
