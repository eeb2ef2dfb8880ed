#include "coordinator/monitor/monitor.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/format.h"
#include "coordinator/monitor/access.h"
#include "coordinator/monitor/http_server.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/monitor/page/page.h"
#include "transfer/net/io_thread.h"

namespace sluice::monitor {
namespace {

using namespace std::chrono_literals;
using transfer::Async;
using transfer::Clock;

constexpr Duration kStatusCacheTime = 200ms;
constexpr Duration kHostTimeout = 3s;

// The page loads nothing but the status, so a name that got in as markup could still do no harm.
constexpr const char* kPagePolicy =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'";

Response status_response(const Status& status) {
  // The page takes the time from this header, because the browser's clock may be wrong.
  const double now = to_seconds(std::chrono::system_clock::now().time_since_epoch());
  return {.body = to_json(status) + "\n",
          .type = "application/json",
          .headers = {{"Sluice-Time", fmt::format("{:.3f}", now)}}};
}

}  // namespace

std::string url_of(const Endpoint& address) { return "http://" + format_endpoint(address) + "/"; }

// Everything but the constructor, the destructor and `publish` runs on `thread_`.
class Monitor::Impl {
 public:
  Impl(const Endpoint& address, const Security& security, Logger log, std::function<void()> ask)
      : security_(security),
        ask_(std::move(ask)),
        thread_(std::move(log)),
        server_(thread_.executor(), address, !security.secret.empty() || security.insecure) {}

  ~Impl() {
    thread_.request_stop();
    thread_.join();
  }

  void start() { server_.start(std::bind_front(&Impl::serve, this)); }

  [[nodiscard]] Endpoint endpoint() const { return server_.endpoint(); }

  void publish(Status status) {
    transfer::run_on(thread_.executor(), [this, status = std::move(status)]() mutable {
      status_ = std::move(status);
      counters_.add(status_.drains);
      fresh_until_ = Clock::now() + kStatusCacheTime;
      ++publications_;
      answered_.expires_at(TimePoint{});
    });
  }

 private:
  Async<Response> serve(Request request) {
    const std::string& path = request.path;
    // /healthz needs no secret: it reveals nothing about the fleet, and an orchestrator's probe has
    // no secret to give.
    if (path != "/healthz") {
      if (auto refusal = check_access(request, security_)) co_return *refusal;
    }
    if (path == "/") {
      Response response{.body = std::string(page()), .type = "text/html; charset=utf-8"};
      response.headers["Content-Security-Policy"] = kPagePolicy;
      co_return response;
    }
    if (path != "/healthz" && path != "/metrics" && path != "/api/status") {
      co_return Response{404, "not found; try /, /metrics, /healthz or /api/status\n"};
    }

    const bool refreshed = co_await refresh();
    if (!refreshed) {
      co_return Response{503, fmt::format("the coordinator has not answered within {}\n",
                                          format_duration(kHostTimeout))};
    }
    if (path == "/api/status") co_return status_response(status_);
    if (path == "/healthz") co_return Response{200, "ok\n"};
    co_return Response{200, render_metrics(status_, counters_), kMetricsType};
  }

  // Concurrent requests share one call to the host. Returns false if the host does not answer in
  // time.
  Async<bool> refresh() {
    if (Clock::now() < fresh_until_) co_return true;
    if (answered_.expiry() <= Clock::now()) {
      answered_.expires_after(kHostTimeout);
      ask_();
    }
    const std::uint64_t before = publications_;
    co_await answered_.async_wait(boost::asio::as_tuple(boost::asio::use_awaitable));
    co_return publications_ != before;
  }

  Security security_;
  std::function<void()> ask_;
  Status status_;
  DrainCounters counters_;
  TimePoint fresh_until_;
  std::uint64_t publications_ = 0;

  transfer::IoThread thread_;
  boost::asio::steady_timer answered_{thread_.executor()};
  HttpServer server_;
};

Monitor::Monitor(const Endpoint& address, const Security& security, Logger log, Ask ask)
    : impl_(std::make_unique<Impl>(address, security, std::move(log),
                                   [this, ask = std::move(ask)] { ask(*this); })) {
  impl_->start();
}

Monitor::~Monitor() = default;

Endpoint Monitor::endpoint() const { return impl_->endpoint(); }

void Monitor::publish(Status status) { impl_->publish(std::move(status)); }

}  // namespace sluice::monitor
