#include "coordinator/monitor/monitor.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/format.h"
#include "coordinator/monitor/access.h"
#include "coordinator/monitor/http_server.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/monitor/page/page.h"
#include "transfer/net/io_thread.h"
#include "transfer/rpc/status_json.h"

namespace sluice::monitor {
namespace {

using namespace std::chrono_literals;
using transfer::Async;
using transfer::Clock;

constexpr Duration kStatusCacheTime = 200ms;
// The host may have to copy a million keys for an answer.
constexpr Duration kLossesCacheTime = 1s;
constexpr Duration kHostTimeout = 3s;

// The page loads nothing but the status, so a name that got in as markup could still do no harm.
constexpr const char* kPagePolicy =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'";

// The host's latest answer to one Question.
struct Answer {
  // Those who wait for the next answer wait on this timer.
  boost::asio::steady_timer arrived;
  TimePoint fresh_until;
  std::uint64_t count = 0;

  void arrive(Duration fresh_for) {
    fresh_until = Clock::now() + fresh_for;
    ++count;
    arrived.expires_at(TimePoint{});
  }
};

Response status_response(const Status& status) {
  // The page takes the time from this header, because the browser's clock may be wrong.
  const double now = to_seconds(std::chrono::system_clock::now().time_since_epoch());
  return {.body = to_json(status) + "\n",
          .type = "application/json",
          .headers = {{"Sluice-Time", fmt::format("{:.3f}", now)}}};
}

std::optional<Certificate> certificate_of(const Options& options, const Logger& log) {
  if (options.cert_file.empty() && options.key_file.empty()) return std::nullopt;
  return Certificate(options.cert_file, options.key_file, log);
}

}  // namespace

std::string url_of(const Endpoint& address, bool is_https) {
  return fmt::format("{}://{}/", is_https ? "https" : "http", format_endpoint(address));
}

// Everything but the constructor, the destructor and `publish` runs on `thread_`.
class Monitor::Impl {
 public:
  Impl(const Options& options, const Logger& log, std::function<void(Question)> ask)
      : access_(options.security, options.token_file, log),
        is_https_(!options.cert_file.empty()),
        ask_(std::move(ask)),
        thread_(log),
        server_(thread_.executor(), options.address, access_.may_listen_beyond_loopback(),
                certificate_of(options, log)) {}

  ~Impl() {
    thread_.request_stop();
    thread_.join();
  }

  void start() { server_.start(std::bind_front(&Impl::serve, this)); }

  [[nodiscard]] Endpoint endpoint() const { return server_.endpoint(); }
  [[nodiscard]] std::string url() const { return url_of(endpoint(), is_https_); }

  void publish(Status status) {
    transfer::run_on(thread_.executor(), [this, status = std::move(status)]() mutable {
      status_ = std::move(status);
      counters_.add(status_.drains);
      status_answer_.arrive(kStatusCacheTime);
    });
  }

  void publish(std::vector<Loss> losses) {
    transfer::run_on(thread_.executor(), [this, losses = std::move(losses)]() mutable {
      losses_json_ = control::losses_to_json(std::move(losses)) + "\n";
      losses_answer_.arrive(kLossesCacheTime);
    });
  }

 private:
  Async<Response> serve(Request request) {
    const std::string& path = request.path;
    // /healthz needs no token: it reveals nothing about the fleet, and an orchestrator's probe has
    // none to give.
    if (path != "/healthz") {
      if (auto refusal = access_.check(request, Clock::now())) co_return *refusal;
    }
    if (path == "/") {
      Response response{.body = std::string(page()), .type = "text/html; charset=utf-8"};
      response.headers["Content-Security-Policy"] = kPagePolicy;
      co_return response;
    }
    if (path != "/healthz" && path != "/metrics" && path != "/api/status" &&
        path != "/api/losses") {
      co_return Response{404, "not found; try /, /metrics, /healthz, /api/status or /api/losses\n"};
    }

    const Question question = path == "/api/losses" ? Question::losses : Question::status;
    const bool refreshed = co_await refresh(question);
    if (!refreshed) {
      co_return Response{503, fmt::format("the coordinator has not answered within {}\n",
                                          format_duration(kHostTimeout))};
    }
    if (path == "/api/losses") co_return Response{200, losses_json_, "application/json"};
    if (path == "/api/status") co_return status_response(status_);
    if (path == "/healthz") co_return Response{200, "ok\n"};
    co_return Response{200, render_metrics(status_, counters_), kMetricsType};
  }

  // Concurrent requests share one call to the host. Returns false if the host does not answer in
  // time.
  Async<bool> refresh(Question question) {
    Answer& answer = question == Question::status ? status_answer_ : losses_answer_;
    if (Clock::now() < answer.fresh_until) co_return true;
    if (answer.arrived.expiry() <= Clock::now()) {
      answer.arrived.expires_after(kHostTimeout);
      ask_(question);
    }
    const std::uint64_t before = answer.count;
    co_await answer.arrived.async_wait(boost::asio::as_tuple(boost::asio::use_awaitable));
    co_return answer.count != before;
  }

  Access access_;
  bool is_https_;
  std::function<void(Question)> ask_;
  Status status_;
  DrainCounters counters_;
  std::string losses_json_;

  transfer::IoThread thread_;
  Answer status_answer_{boost::asio::steady_timer(thread_.executor())};
  Answer losses_answer_{boost::asio::steady_timer(thread_.executor())};
  HttpServer server_;
};

Monitor::Monitor(const Options& options, const Logger& log, Ask ask)
    : impl_(
          std::make_unique<Impl>(options, log, std::bind_front(std::move(ask), std::ref(*this)))) {
  impl_->start();
}

Monitor::~Monitor() = default;

Endpoint Monitor::endpoint() const { return impl_->endpoint(); }

std::string Monitor::url() const { return impl_->url(); }

void Monitor::publish(Status status) { impl_->publish(std::move(status)); }

void Monitor::publish(std::vector<Loss> losses) { impl_->publish(std::move(losses)); }

}  // namespace sluice::monitor
