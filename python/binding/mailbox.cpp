#include "python/binding/mailbox.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "coordinator/core/commands.h"
#include "sluice/error.h"

namespace sluice::python {
namespace {

// Only logs need a limit. Every other kind of message is bounded by the work that Python has asked
// for or made room for.
constexpr std::size_t kQueuedBeforeLogsAreDropped = 10'000;

// It is long enough for a thread that has had its answer to ask again, and far shorter than the
// 5 ms that it takes to get the GIL back from a busy interpreter.
constexpr timespec kLinger{.tv_nsec = 250'000};

}  // namespace

Mailbox::Mailbox() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (event_ < 0) throw Error(Errc::io, "cannot make an eventfd: too many open files?");
}

Mailbox::~Mailbox() { ::close(event_); }

void Mailbox::post(MessageFactory factory) {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty()) eventfd_write(event_, 1);
  queue_.push_back(std::move(factory));
}

bool Mailbox::full() {
  const std::scoped_lock lock(mutex_);
  return queue_.size() >= kQueuedBeforeLogsAreDropped;
}

LogSink Mailbox::log_sink() {
  return [post = decision_sink()](LogLevel level, std::string_view text) {
    post({.level = level, .message = std::string(text)});
  };
}

std::function<void(const Decision&)> Mailbox::decision_sink() {
  return [this](const Decision& decision) {
    if (!full()) post_message(decision);
  };
}

nb::list Mailbox::take() {
  std::vector<MessageFactory> factories;
  {
    const std::scoped_lock lock(mutex_);
    eventfd_t count = 0;
    eventfd_read(event_, &count);
    factories.swap(queue_);
  }
  nb::list messages;
  for (const MessageFactory& factory : factories) {
    if (const nb::object message = factory(); !message.is_none()) messages.append(message);
  }
  return messages;
}

bool Mailbox::linger() const {
  pollfd readable{.fd = event_, .events = POLLIN};
  return ::ppoll(&readable, 1, &kLinger, nullptr) > 0;
}

void bind_mailbox(nb::module_& module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::init<>())
      .def("fileno", &Mailbox::descriptor)
      .def("take", &Mailbox::take)
      .def("linger", &Mailbox::linger);
}

}  // namespace sluice::python
