#include "sluice/coordinator.h"

#include <utility>

#include "coordinator/journal/journal.h"
#include "coordinator/server/machines.h"
#include "coordinator/server/requests.h"

namespace sluice {
namespace {

// Counting from the Unix time in microseconds keeps versions rising across restarts, and exact in
// any reader of JSON.
std::uint64_t first_version() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds{1};
}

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
        loop_(options.security, log_),
        connections_({std::bind_front(&Impl::receive, this), std::bind_front(&Impl::closed, this)},
                     log_),
        host_(options, loop_,
              [this](core::Command command) {
                if (!machines_.execute(command)) members_.execute(std::move(command));
              }),
        writes_(first_version()),
        members_(options, connections_, host_, directory_, writes_),
        requests_(connections_, host_, directory_, writes_, members_),
        machines_(options, loop_, host_, journal_.get()) {}

  ~Impl() { loop_.stop(); }

  void start(const Endpoint& address) {
    endpoint_ = loop_.listen(address, [this](std::unique_ptr<transfer::Channel> channel) {
      connections_.adopt(std::move(channel));
    });
    machines_.start(endpoint_);
    loop_.post([this] { host_.run(); });
  }

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }

 private:
  void receive(server::Caller caller, control::Message message) {
    try {
      dispatch(caller, std::move(message));
    } catch (const Error&) {
      host_.run();  // what a failed request has done so far still counts
      throw;
    }
    host_.run();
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
    host_.run();
  }

  Logger log_;
  // Null without a state folder.
  std::unique_ptr<journal::Journal> journal_;
  transfer::Loop loop_;
  server::Connections connections_;
  server::CoreHost host_;
  server::Directory directory_;
  server::Writes writes_;
  server::Members members_;
  server::Requests requests_;
  server::Machines machines_;
  Endpoint endpoint_;
};

Coordinator::Coordinator(const CoordinatorOptions& options)
    : impl_(std::make_unique<Impl>(options)) {
  impl_->start(options.listen);
}

Coordinator::~Coordinator() = default;

Endpoint Coordinator::endpoint() const { return impl_->endpoint(); }

}  // namespace sluice
