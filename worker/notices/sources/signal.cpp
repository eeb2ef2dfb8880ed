#include "worker/notices/sources/signal.h"

#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

#include "base/notices.h"
#include "sluice/error.h"

namespace sluice::notices {
namespace {

class SignalSource final : public Source {
 public:
  SignalSource(int signal, std::function<Warning()> make_warning)
      : Source({kSignalSource}), make_warning_(std::move(make_warning)), signals_(io_, signal) {
    // Only the first one is awaited. Later ones are still caught, and change nothing.
    signals_.async_wait([this](const boost::system::error_code& error, int /*signal*/) {
      if (!error) warning_ = make_warning_();
    });
  }

  std::optional<Warning> read(const std::stop_token& stop) override {
    const std::stop_callback on_stop(stop, [this] { io_.stop(); });
    io_.run();
    return warning_;
  }

 private:
  std::function<Warning()> make_warning_;
  boost::asio::io_context io_;
  boost::asio::signal_set signals_;
  std::optional<Warning> warning_;
};

}  // namespace

std::unique_ptr<Source> make_signal_source(int signal, std::function<Warning()> make_warning) {
  try {
    return std::make_unique<SignalSource>(signal, std::move(make_warning));
  } catch (const boost::system::system_error&) {
    throw Error(Errc::invalid_argument, "signal " + std::to_string(signal) + " cannot be caught");
  }
}

}  // namespace sluice::notices
