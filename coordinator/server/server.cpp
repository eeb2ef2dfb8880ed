#include "coordinator/server/server.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "base/overloaded.h"
#include "coordinator/server/requests.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

// The port takes twice as many connections, so that clients leave room for workers.
constexpr std::size_t kMostClients = 4096;
constexpr Duration kClientPatience = 10s;
// A fault that comes back at once must not keep the host busy.
constexpr Duration kRestartAfter = 250ms;

// Microseconds of Unix time keep versions rising across restarts, and exact in any reader of JSON.
std::uint64_t next_epoch(const Options& options, const journal::Decoded& stored, TimePoint now) {
  const double unix_now = options.core.unix_epoch + to_seconds(now.time_since_epoch());
  const auto by_clock = static_cast<std::uint64_t>(std::max(unix_now * 1e6, 1.0));
  return std::max(by_clock, stored.epoch ? *stored.epoch + Writes::kVersionsPerEpoch : 0);
}

core::Options core_options(core::Options options, std::uint64_t epoch) {
  options.solo_drains = options.single_copy = options.ledger.leases = true;
  options.last_command = epoch;
  options.ledger.token_prefix += fmt::format("{:04x}", epoch % 0xfff1);
  return options;
}

}  // namespace

// One run of the server, in one epoch. It routes inputs and commands to the parts.
class Server::Impl {
 public:
  Impl(const Options& options, journal::Decoded stored, TimePoint now)
      : epoch_(next_epoch(options, stored, now)),
        context_(core_options(options.core, epoch_), std::bind_front(&Impl::execute, this), now),
        state_(context_, options.durable, epoch_, std::move(stored.pages_of_objects)),
        roster_(context_, sessions_, directory_, state_, stored.roster,
                options.core.ledger.fleet.lease) {
    for (const auto& [key, floor] : stored.tombstones) tombstones_.add(key, floor);
    tombstones_.watch(std::bind_front(&PersistentState::put_tombstone, &state_));
    writes_.witness(tombstones_.highest_floor());
    if (stored.epoch) requests_.postpone_until(now + Sessions::kTimeToRejoin);
    context_.post(losses_to_restore(stored));
    context_.run_core();
    context_.post(std::move(stored.ledger));
    workers_.restore(std::move(stored.drains));
    context_.run_core();
  }

  Step step(Input input, TimePoint now) {
    context_.begin_step(now);
    std::visit([this](auto& alternative) { on(std::move(alternative)); }, input);
    context_.run_core();
    for (; !context_.closed.empty(); context_.closed.pop_front()) {
      requests_.forget(context_.closed.front());
      own_stores_.forget(context_.closed.front());
      copies_.abandon_writes(context_.closed.front());
      context_.run_core();
    }
    own_stores_.run();
    context_.run_core();
    puts_.run();
    sessions_.run();
    roster_.run();
    context_.run_core();
    state_.run();
    return {context_.end_step(),
            std::min({beat_at_, sessions_.wake_at(), roster_.wake_at(), state_.wake_at(),
                      context_.core_wake_at().value_or(TimePoint::max())})};
  }

  [[nodiscard]] const core::Core& core() const { return context_.core(); }

 private:
  // A connection counts as a client's until it joins.
  struct Client {
    // Beats are counted, so that a pause of this process is no silence.
    int silent_beats = 0;
    // It came when clients were at their limit, so it may only join.
    bool surplus = false;
  };

  // The first release kept no record of losses, but its drains' reports name the lost objects.
  core::LossesRestored losses_to_restore(journal::Decoded& stored) {
    if (stored.roster.fleet) return std::move(stored.losses);
    core::LossesRestored losses = journal::losses_of_drains(stored.drains, tombstones_);
    for (const core::LossRecord& loss : losses.losses) {
      state_.put(journal::encode(core::RememberLoss{loss}));
    }
    for (const core::LostPage& page : losses.pages) {
      state_.put(journal::encode(core::RememberLostPage{page}));
    }
    return losses;
  }

  void on(input::Tick /*event*/) {
    const TimePoint now = context_.now();
    if (context_.core_wake_at().value_or(TimePoint::max()) <= now) context_.post(core::Tick{});
    context_.run_core();
    if (now < beat_at_) return;
    beat_at_ = now + Sessions::kBeatInterval;
    sessions_.beat();
    roster_.beat();
    context_.run_core();
    own_stores_.seek_lost_keys();
    requests_.retry_postponed();
    for (auto next = clients_.begin(); next != clients_.end();) {
      auto& [connection, client] = *next++;
      if (++client.silent_beats <= kClientPatience / Sessions::kBeatInterval) continue;
      expel(connection,
            {Errc::unreachable, "the coordinator has given up this client, which was silent"});
    }
  }

  void on(input::Accepted event) {
    clients_[event.connection] = {.surplus = clients_.size() >= kMostClients};
  }

  void on(const input::Received& event) {
    const Caller caller{event.connection, event.envelope.request};
    try {
      receive(caller, event.envelope.message);
    } catch (const Error& error) {
      if (caller.request != 0) return context_.fail(caller, error);
      expel(caller.connection, {error.code(), error.what()});
    }
  }

  void receive(Caller caller, const control::Message& message) {
    const auto* join = std::get_if<control::Join>(&message);
    Session* const session = sessions_.on(caller.connection);
    if (session != nullptr) {
      context_.post(core::Heard{session->id});
    } else {
      Client& client = clients_.at(caller.connection);
      client.silent_beats = 0;
      if (client.surplus && join == nullptr) {
        throw Error(Errc::refused,
                    fmt::format("the coordinator takes at most {} clients", kMostClients));
      }
    }
    if (std::holds_alternative<control::Alive>(message)) return;
    if (caller.request != 0 && join != nullptr) {
      workers_.join(caller, *join);
      clients_.erase(caller.connection);
    } else if (caller.request != 0) {
      requests_.serve(caller, message);
    } else if (session != nullptr) {
      workers_.receive(*session, message);
    } else {
      throw Error(Errc::protocol, "a message that is no request, from a peer that has not joined");
    }
  }

  void expel(ConnectionId connection, const control::Failure& failure) {
    context_.answer({connection}, failure);
    context_.close(connection, failure.text);
    on(input::Closed{connection, failure.text});
  }

  void on(const input::Closed& event) {
    clients_.erase(event.connection);
    if (Session* session = sessions_.on(event.connection)) {
      sessions_.disconnect(*session, event.cause);
    }
    context_.closed.push_back(event.connection);
  }

  void on(const input::PortChecked& event) { workers_.on(event); }
  void on(const input::Committed& event) { state_.on(event); }
  void on(core::LedgerEvent auto event) { context_.post(std::move(event)); }

  void execute(core::Command command) {
    std::visit(Overloaded{
                   [&](core::Launch& in) { launch(in); },
                   [&](core::Terminate& in) { context_.emit(in); },
                   [&](core::ListMachines& in) { context_.emit(in); },
                   [&](core::RememberMachine& in) { state_.put(journal::encode(in)); },
                   [&](core::RememberScale& in) { state_.put(journal::encode(in)); },
                   [&](core::ReportTasks& in) { context_.emit(in.tasks); },
                   [&](auto& other) { workers_.execute(std::move(other)); },
               },
               command);
  }

  // A launch that a restart forgot would leak its machine.
  void launch(const core::Launch& command) {
    state_.when_durable([this, command](const std::string& error) {
      if (error.empty()) return context_.emit(command);
      context_.post(core::Launched{.token = command.token, .error = error});
    });
  }

  std::uint64_t epoch_;
  Context context_;
  PersistentState state_;
  Tombstones tombstones_;
  Directory directory_{tombstones_, [this](const std::string& key) { return core().is_lost(key); }};
  Writes writes_{epoch_};
  Sessions sessions_{context_, epoch_};
  Roster roster_;
  BucketRelay bucket_{context_, sessions_, directory_};
  Copies copies_{context_, sessions_, directory_, writes_, state_, bucket_, roster_};
  OwnStores own_stores_{context_, sessions_, directory_, copies_, bucket_};
  Workers workers_{context_, sessions_, directory_,  writes_, copies_,
                   state_,   bucket_,   own_stores_, roster_};
  Puts puts_{context_, sessions_, writes_, copies_};
  Reads reads_{context_, sessions_, directory_};
  Removals removals_{context_, sessions_, directory_, tombstones_,
                     writes_,  copies_,   state_,     bucket_};
  Requests requests_{context_,  sessions_, copies_,     puts_,  reads_,
                     removals_, bucket_,   own_stores_, roster_};
  std::map<ConnectionId, Client> clients_;
  TimePoint beat_at_;
};

Server::Server(Options options, ReadJournal read_journal, TimePoint now)
    : options_(std::move(options)),
      read_journal_(std::move(read_journal)),
      impl_(std::make_unique<Impl>(options_, journal::decode(read_journal_()), now)) {}

Server::~Server() = default;

const core::Core* Server::core() const { return impl_ ? &impl_->core() : nullptr; }

Step Server::step(Input input, TimePoint now) {
  if (const auto* accepted = std::get_if<input::Accepted>(&input)) {
    connections_.insert(accepted->connection);
  } else if (const auto* closed = std::get_if<input::Closed>(&input)) {
    connections_.erase(closed->connection);
  } else if (const auto* received = std::get_if<input::Received>(&input)) {
    if (!connections_.contains(received->connection)) input = input::Tick{};
  }

  Step step;
  try {
    if (!impl_ && now >= restart_at_) {
      impl_ = std::make_unique<Impl>(options_, journal::decode(read_journal_()), now);
    }
    if (impl_) step = impl_->step(std::move(input), now);
  } catch (const std::exception& bug) {
    impl_.reset();
    restart_at_ = now + kRestartAfter;
    step.outputs.emplace_back(output::Log{
        LogLevel::error,
        fmt::format("internal error, please report it; starting again: {}", bug.what())});
  }
  if (!impl_) {
    step.wake_at = restart_at_;
    for (const ConnectionId id : connections_) step.outputs.emplace_back(output::Close{id});
  }
  for (const Output& output : step.outputs) {
    if (const auto* close = std::get_if<output::Close>(&output)) {
      connections_.erase(close->connection);
    }
  }
  return step;
}

}  // namespace sluice::server
