#include "sluice/coordinator.h"

#include <utility>

#include "coordinator/monitor/monitor.h"
#include "coordinator/server/clock.h"
#include "coordinator/server/heartbeats.h"
#include "coordinator/server/journal/journal.h"
#include "coordinator/server/machines.h"
#include "coordinator/server/requests.h"

namespace sluice {
namespace {

// Several times what a worker waits between two attempts to join.
constexpr std::chrono::milliseconds kTimeToRebuild{1500};
constexpr std::chrono::seconds kClientPatience{10};

std::unique_ptr<journal::Journal> open_journal(const std::string& folder, const Logger& log) {
  return folder.empty() ? nullptr : std::make_unique<journal::Journal>(folder, log);
}

}  // namespace

// Wires the parts together. Everything but the constructor and destructor runs on the loop.
class Coordinator::Impl {
 public:
  explicit Impl(const CoordinatorOptions& options)
      : log_(options.log),
        journal_(open_journal(options.state_dir, log_)),
        archive_(journal_.get(), log_),
        loop_(options.security, log_),
        connections_({std::bind_front(&Impl::receive, this), std::bind_front(&Impl::closed, this)},
                     log_),
        host_(options, archive_.last_drain(), loop_,
              [this](core::Command command) {
                if (!machines_.execute(command)) members_.execute(std::move(command));
              }),
        chronicle_(options, host_.core(), archive_, directory_.tombstones()),
        writes_(archive_.epoch()),
        members_(options, connections_, host_, directory_, writes_, chronicle_),
        requests_(connections_, host_, directory_, writes_, members_, chronicle_, archive_),
        machines_(options, loop_, host_, journal_.get()),
        heartbeats_(archive_.epoch(), connections_, host_, members_),
        pulse_(loop_.make_timer()) {
    archive_.keep(directory_.tombstones());
    writes_.witness(directory_.tombstones().highest_floor());
    if (archive_.is_restart()) requests_.postpone_until(server::now() + kTimeToRebuild);
  }

  ~Impl() { loop_.stop(); }

  void start(const CoordinatorOptions& options) {
    if (options.http) {
      monitor_.emplace(*options.http, options.security, log_, [this](monitor::Monitor& asker) {
        loop_.post([this, &asker] { asker.publish(chronicle_.status()); });
      });
    }
    endpoint_ = loop_.listen(options.listen, [this](std::unique_ptr<transfer::Channel> channel) {
      connections_.adopt(std::move(channel));
    });
    machines_.start(endpoint_);
    loop_.post([this] { beat(); });
  }

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] std::optional<Endpoint> http_endpoint() const {
    return monitor_ ? std::optional(monitor_->endpoint()) : std::nullopt;
  }

 private:
  void receive(server::Caller caller, control::Message message) {
    // The core may have given up a leaver on its own timer.
    chronicle_.take_over();
    try {
      dispatch(caller, std::move(message));
    } catch (const Error&) {
      host_.run();  // what a failed request has done so far still counts
      throw;
    }
    settle();
  }

  void dispatch(server::Caller caller, control::Message message) {
    if (caller.request != 0) return requests_.serve(caller, message);
    if (server::Member* member = members_.on(caller.connection)) {
      return members_.receive(*member, std::move(message));
    }
    throw Error(Errc::protocol, "a message that is no request, from a peer that has not joined");
  }

  void closed(server::ConnectionId connection, const std::string& cause) {
    if (const server::Member* member = members_.on(connection)) members_.lose(*member, cause);
    requests_.forget(connection);
    settle();
  }

  void settle() {
    host_.run();
    chronicle_.take_over();
    heartbeats_.spread_changes();
  }

  void beat() {
    pulse_->set(server::now() + server::Heartbeats::kInterval, [this] { beat(); });
    connections_.sweep(kClientPatience / server::Heartbeats::kInterval);
    settle();
    heartbeats_.beat();
    requests_.resume();
    chronicle_.sweep();
  }

  Logger log_;
  // Null without a state folder.
  std::unique_ptr<journal::Journal> journal_;
  server::PersistentState archive_;
  transfer::Loop loop_;
  server::Connections connections_;
  server::CoreHost host_;
  server::Directory directory_;
  server::Chronicle chronicle_;
  server::Writes writes_;
  server::Members members_;
  server::Requests requests_;
  server::Machines machines_;
  server::Heartbeats heartbeats_;
  std::unique_ptr<transfer::Timer> pulse_;
  Endpoint endpoint_;
  std::optional<monitor::Monitor> monitor_;
};

Coordinator::Coordinator(const CoordinatorOptions& options)
    : impl_(std::make_unique<Impl>(options)) {
  impl_->start(options);
}

Coordinator::~Coordinator() = default;

Endpoint Coordinator::endpoint() const { return impl_->endpoint(); }

std::optional<Endpoint> Coordinator::http_endpoint() const { return impl_->http_endpoint(); }

}  // namespace sluice
