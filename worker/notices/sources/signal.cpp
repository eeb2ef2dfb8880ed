#include "worker/notices/sources/signal.h"

#include <csignal>
#include <map>
#include <mutex>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <pthread.h>

#include "base/notices.h"
#include "sluice/error.h"

namespace sluice::notices {
namespace {

// Keeps what the process did at a signal before Sluice took it over. That comes back when the last
// source of the signal goes, and in a forked child, whose signals would otherwise reach the parent
// through Asio's pipe.
class SavedAction {
 public:
  explicit SavedAction(int signal) : signal_(signal) {
    static std::once_flag once;
    std::call_once(once, [] { pthread_atfork(before_fork, after_fork, in_child); });
    const std::scoped_lock lock(mutex);
    Saved& one = saved[signal];
    if (one.users++ == 0) sigaction(signal, nullptr, &one.action);
  }

  SavedAction(const SavedAction&) = delete;
  SavedAction& operator=(const SavedAction&) = delete;

  ~SavedAction() {
    const std::scoped_lock lock(mutex);
    if (--saved.at(signal_).users == 0) {
      sigaction(signal_, &saved.extract(signal_).mapped().action, nullptr);
    }
  }

  // Asio's handler is in place now. As it is, it would make the application's blocking calls fail.
  void on_taken_over() const {
    const std::scoped_lock lock(mutex);
    struct sigaction action{};
    sigaction(signal_, nullptr, &action);
    action.sa_flags |= SA_RESTART;
    sigaction(signal_, &action, nullptr);
    saved.at(signal_).asio_handler = action.sa_handler;
  }

 private:
  struct Saved {
    int users = 0;
    struct sigaction action{};
    void (*asio_handler)(int) = nullptr;
  };

  // A signal for the child must wait until it has the earlier action.
  static void before_fork() {
    mutex.lock();
    sigset_t taken;
    sigemptyset(&taken);
    for (const auto& [signal, one] : saved) sigaddset(&taken, signal);
    pthread_sigmask(SIG_BLOCK, &taken, &mask_before_fork);
  }

  static void after_fork() {
    pthread_sigmask(SIG_SETMASK, &mask_before_fork, nullptr);
    mutex.unlock();
  }

  static void in_child() {
    for (const auto& [signal, one] : saved) {
      struct sigaction action{};
      sigaction(signal, nullptr, &action);
      if (action.sa_handler == one.asio_handler) sigaction(signal, &one.action, nullptr);
    }
    after_fork();
  }

  // A signal's action belongs to the whole process, and so does this state.
  static inline std::mutex mutex;
  // It is never destroyed, because a worker may itself have static storage.
  static inline std::map<int, Saved>& saved = *new std::map<int, Saved>;
  static inline sigset_t mask_before_fork;

  int signal_;
};

class SignalSource final : public Source {
 public:
  SignalSource(int signal, std::function<Warning()> make_warning)
      : Source({kSignalSource}),
        make_warning_(std::move(make_warning)),
        saved_(signal),
        signals_(io_, signal) {
    saved_.on_taken_over();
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
  SavedAction saved_;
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
