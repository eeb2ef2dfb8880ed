#include "worker/notices/signal.h"

#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

namespace sluice::notices {
namespace {

class SignalSource final : public Source {
 public:
  SignalSource(int signal, Duration grace) : signals_(io_, signal) {
    // Only the first one is awaited. Later ones are still caught, and change nothing.
    signals_.async_wait([this, grace](const boost::system::error_code& error, int /*signal*/) {
      if (!error) warning_ = Warning{.deadline = TimePoint::clock::now() + grace};
    });
  }

  [[nodiscard]] std::string name() const override { return "signal"; }

  std::optional<Warning> read(const std::stop_token& stop) override {
    const std::stop_callback on_stop(stop, [this] { io_.stop(); });
    io_.run();
    return warning_;
  }

 private:
  boost::asio::io_context io_;
  boost::asio::signal_set signals_;
  std::optional<Warning> warning_;
};

}  // namespace

std::unique_ptr<Source> make_signal_source(int signal, Duration grace) {
  return std::make_unique<SignalSource>(signal, grace);
}

}  // namespace sluice::notices
