#include "sluice/coordinator.h"

#include <future>
#include <random>
#include <unordered_map>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "base/decision.h"
#include "base/format.h"
#include "base/overloaded.h"
#include "coordinator/monitor/monitor.h"
#include "coordinator/providers/runner.h"
#include "coordinator/server/journal/journal.h"
#include "coordinator/server/server.h"
#include "transfer/rpc/codec.h"

namespace sluice {
namespace {

namespace input = server::input;
namespace output = server::output;

// Twice the time between a worker's heartbeats.
constexpr std::chrono::seconds kShortestLease{2};

TimePoint steady_now() { return std::chrono::steady_clock::now(); }

server::Options server_options(const CoordinatorOptions& options) {
  if (options.fleet.lease < kShortestLease) {
    throw Error(Errc::invalid_argument,
                "lease must be at least 2 s, as workers report once a second");
  }
  const Duration unix_time = std::chrono::system_clock::now().time_since_epoch();
  return {.core = {.policy = options.policy,
                   .own_machine = options.machine_id,
                   .unix_epoch = to_seconds(unix_time - steady_now().time_since_epoch()),
                   .ledger = {.fleet = options.fleet,
                              .has_provider = options.provider.has_value(),
                              .scales = options.provider.has_value(),
                              .token_prefix = fmt::format("{:08x}", std::random_device{}())}},
          .durable = !options.state_dir.empty()};
}

void check_http_options(const CoordinatorOptions& options) {
  const auto check = [&](const std::string& name, const std::string& file) {
    if (!options.http && !file.empty())
      throw Error(Errc::invalid_argument, name + ": it needs http");
  };
  check("http_token_file", options.http_token_file);
  check("http_cert_file", options.http_cert_file);
  check("http_key_file", options.http_key_file);
}

}  // namespace

// All of the coordinator's I/O, around a Server. Only the constructor, `start` and the destructor
// run outside the loop.
class Coordinator::Impl {
 public:
  explicit Impl(const CoordinatorOptions& options)
      : options_(options),
        log_(options.log),
        journal_(options.state_dir, log_),
        server_(
            server_options(options), [this] { return journal_.records(); }, steady_now()),
        loop_(options.security, log_),
        timer_(loop_.make_timer()) {
    if (!options.provider) return;
    runner_.emplace(providers::make_provider(*options.provider, options.state_dir),
                    [this](providers::Runner::Answer answer) {
                      std::visit([this](auto& kind) { post(std::move(kind)); }, answer);
                    });
  }

  ~Impl() {
    loop_.stop();
    commit(0);
    disk_.join();
  }

  void start() {
    check_http_options(options_);
    // The new epoch is on the disk before any worker hears of it.
    std::promise<void> stepped;
    loop_.post([&] {
      step(input::Tick{});
      stepped.set_value();
    });
    stepped.get_future().wait();
    journal_.commit();

    if (options_.http) {
      const monitor::Options page{*options_.http, options_.security, options_.http_token_file,
                                  options_.http_cert_file, options_.http_key_file};
      monitor_.emplace(page, log_, std::bind_front(&Impl::answer, this));
    }
    endpoint_ = loop_.listen(options_.listen, std::bind_front(&Impl::accept, this));
    if (runner_) runner_->set_coordinator(endpoint_);
  }

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] std::optional<Endpoint> http_endpoint() const {
    return monitor_ ? std::optional(monitor_->endpoint()) : std::nullopt;
  }

 private:
  void accept(std::unique_ptr<transfer::Channel> accepted) {
    const server::ConnectionId id = ++last_connection_;
    (channels_[id] = std::move(accepted))
        ->start([this, id](std::span<const std::uint64_t> frame) { receive(id, frame); },
                [this, id](const Error& cause) {
                  step(input::Closed{id, cause.what()});
                  channels_.erase(server::ConnectionId{id});
                });
    step(input::Accepted{id});
  }

  void receive(server::ConnectionId connection, std::span<const std::uint64_t> frame) {
    control::Envelope envelope;
    try {
      envelope = control::decode(frame);
    } catch (const Error& error) {
      carry_out(output::Transmit{connection, {0, control::Failure{error.code(), error.what()}}});
      carry_out(output::Close{connection, error.what()});
      return step(input::Closed{connection, error.what()});
    }
    step(input::Received{connection, std::move(envelope)});
  }

  // Thread-safe.
  void answer(monitor::Monitor& asker, monitor::Question question) {
    loop_.post([this, &asker, question] {
      const core::Core* core = server_.core();
      if (core == nullptr) return;
      question == monitor::Question::status ? asker.publish(core->status())
                                            : asker.publish(core->losses());
    });
  }

  // Thread-safe.
  void post(server::Input input) {
    loop_.post([this, input = std::move(input)] { step(input); });
  }

  void step(server::Input input) {
    server::Step step = server_.step(std::move(input), steady_now());
    for (server::Output& next : step.outputs) {
      std::visit([this](auto& kind) { carry_out(std::move(kind)); }, next);
    }
    if (std::exchange(wake_at_, step.wake_at) == step.wake_at) return;
    timer_->set(step.wake_at, [this] {
      wake_at_.reset();
      this->step(input::Tick{});
    });
  }

  void carry_out(const output::Transmit& out) {
    const auto it = channels_.find(out.connection);
    if (it == channels_.end()) return;
    it->second->send(control::encode(out.envelope.message, out.envelope.request));
  }

  void carry_out(const output::Close& out) {
    const auto closing = channels_.extract(out.connection);
    if (!closing) return;
    if (!out.offence.empty()) {
      log_(LogLevel::warning, "closing the connection from {}: {}",
           format_endpoint(closing.mapped()->remote()), out.offence);
    }
    closing.mapped()->finish();
  }

  void carry_out(const output::CheckPort& out) {
    loop_.check_port(out.address, [this, out](bool refused) {
      step(input::PortChecked{out.worker, out.closed, refused});
    });
  }

  void carry_out(output::Record out) { journal_.apply(std::move(out.changes)); }
  void carry_out(output::Commit out) { commit(out.commit); }
  void carry_out(const output::Log& out) { log_(out.level, "{}", out.line); }
  void carry_out(const core::LedgerCommand auto& out) { runner_.value().start(out); }
  void carry_out(const DrainReport& out) { call("on_report", options_.on_report, out); }
  void carry_out(const LostTasks& out) { call("on_lost_tasks", options_.on_lost_tasks, out); }
  void carry_out(const Decision& out) {
    if (!options_.on_decision) log_(out.level, "{}", log_line(out));
    call("on_decision", options_.on_decision, out);
  }

  void commit(std::uint64_t number) {
    boost::asio::post(disk_, [this, number] {
      input::Committed answer{number};
      try {
        journal_.commit();
      } catch (const Error& error) {
        answer.error = error.what();
      }
      post(std::move(answer));
    });
  }

  void call(const char* name, const auto& callback, const auto& argument) {
    try {
      if (callback) callback(argument);
    } catch (const std::exception& error) {
      log_(LogLevel::error, "{} threw: {}", name, error.what());
    }
  }

  CoordinatorOptions options_;
  Logger log_;
  journal::Journal journal_;
  server::Server server_;
  transfer::Loop loop_;
  std::unique_ptr<transfer::Timer> timer_;
  std::optional<TimePoint> wake_at_;
  server::ConnectionId last_connection_ = 0;
  std::unordered_map<server::ConnectionId, std::unique_ptr<transfer::Channel>> channels_;
  boost::asio::thread_pool disk_{1};
  std::optional<providers::Runner> runner_;
  Endpoint endpoint_;
  std::optional<monitor::Monitor> monitor_;
};

Coordinator::Coordinator(const CoordinatorOptions& options)
    : impl_(std::make_unique<Impl>(options)) {
  impl_->start();
}

Coordinator::~Coordinator() = default;

Endpoint Coordinator::endpoint() const { return impl_->endpoint(); }

std::optional<Endpoint> Coordinator::http_endpoint() const { return impl_->http_endpoint(); }

}  // namespace sluice
