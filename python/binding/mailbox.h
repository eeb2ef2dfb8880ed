#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <nanobind/stl/shared_ptr.h>

#include "python/binding/binding.h"
#include "sluice/log.h"

namespace sluice::python {

// The only way from Sluice's threads to Python. They never take the GIL, so they neither wait for
// a busy interpreter nor deadlock with one that is shutting down.
class Mailbox {
 public:
  // Runs under the GIL, and is destroyed under it. Returns the message, or None.
  using MessageFactory = std::function<nb::object()>;

  Mailbox();
  ~Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  // Thread-safe, and never blocks for long.
  void post(MessageFactory factory);

  template <typename Message>
  void post_message(Message message) {
    post([message = std::move(message)]() mutable { return nb::cast(std::move(message)); });
  }

  // Shares something that only the GIL's holder may destroy. Any thread may drop the last
  // reference, which passes it through the mailbox, so the mailbox must outlive them all.
  template <typename Held>
  [[nodiscard]] std::shared_ptr<Held> share(std::unique_ptr<Held> held) {
    return {held.release(), [this](Held* unused) {
              post([kept = std::shared_ptr<Held>(unused)] { return nb::none(); });
            }};
  }

  // These sinks post a Decision, or drop it while the mailbox is full. They must not outlive the
  // mailbox.
  [[nodiscard]] LogSink log_sink();
  [[nodiscard]] std::function<void(const Decision&)> decision_sink();

  // The descriptor is readable while messages are queued.
  [[nodiscard]] int descriptor() const { return event_; }
  [[nodiscard]] nb::list take();
  // Waits a moment for a message without releasing the GIL, and returns whether one is queued.
  [[nodiscard]] bool linger() const;

 private:
  [[nodiscard]] bool full();

  int event_;
  std::mutex mutex_;
  std::vector<MessageFactory> queue_;
};

// Owns something whose threads post to a mailbox, and ends them before the mailbox goes.
template <typename Service>
class Running {
 public:
  explicit Running(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

  [[nodiscard]] Mailbox& mailbox() const { return *mailbox_; }

  template <typename... Args>
  void start(Args&&... args) {
    const GilRelease unlocked;
    service_ = std::make_shared<Service>(std::forward<Args>(args)...);
  }

  // Shared, so that a call that has released the GIL is safe from `close`.
  [[nodiscard]] std::shared_ptr<Service> get() const {
    if (!service_) throw nb::value_error("it is closed");
    return service_;
  }

  void close() {
    std::shared_ptr<Service> ending = std::move(service_);
    const GilRelease unlocked;
    ending.reset();
  }

 private:
  std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<Service> service_;
};

}  // namespace sluice::python
