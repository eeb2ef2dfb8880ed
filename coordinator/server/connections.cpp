#include "coordinator/server/connections.h"

#include <utility>

#include "base/format.h"
#include "transfer/control/codec.h"

namespace sluice::server {

Connections::Connections(Listener listener, Logger log)
    : listener_(std::move(listener)), log_(std::move(log)) {}

void Connections::adopt(std::unique_ptr<transfer::Channel> channel) {
  const ConnectionId id = ++last_id_;
  transfer::Channel& adopted = *(channels_[id] = std::move(channel));
  adopted.start([this, id](std::span<const std::uint64_t> frame) { receive(id, frame); },
                [this, id](const Error& cause) {
                  listener_.on_closed(id, cause.what());
                  channels_.erase(ConnectionId{id});
                });
}

void Connections::answer(Caller caller, const control::Message& message) {
  const auto found = channels_.find(caller.connection);
  if (found != channels_.end()) found->second->send(control::encode(message, caller.request));
}

void Connections::send(ConnectionId connection, const control::Message& message) {
  answer({connection}, message);
}

void Connections::close(ConnectionId connection, const control::Message& last_message) {
  send(connection, last_message);
  if (const auto closing = channels_.extract(connection)) closing.mapped()->finish();
}

void Connections::receive(ConnectionId connection, std::span<const std::uint64_t> frame) {
  Caller caller{connection};
  try {
    control::Envelope envelope = control::decode(frame);
    caller.request = envelope.request;
    listener_.on_message(caller, std::move(envelope.message));
  } catch (const Error& error) {
    const control::Failure failure{error.code(), error.what()};
    if (caller.request != 0) return answer(caller, failure);

    const auto found = channels_.find(connection);
    if (found == channels_.end()) return;
    log_(LogLevel::warning, "closing the connection from {}: {}",
         format_endpoint(found->second->remote()), failure.text);
    close(connection, failure);
    listener_.on_closed(connection, failure.text);
  }
}

}  // namespace sluice::server
