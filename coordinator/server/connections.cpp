#include "coordinator/server/connections.h"

#include <utility>

#include "base/format.h"
#include "transfer/rpc/codec.h"

namespace sluice::server {

Connections::Connections(Listener listener, Logger log)
    : listener_(std::move(listener)), log_(std::move(log)) {}

void Connections::adopt(std::unique_ptr<transfer::Channel> channel) {
  const ConnectionId id = ++last_id_;
  clients_.emplace(id, Guest{.surplus = clients_.size() >= kMaxClients});
  transfer::Channel& adopted = *(channels_[id] = std::move(channel));
  adopted.start([this, id](std::span<const std::uint64_t> frame) { receive(id, frame); },
                [this, id](const Error& cause) {
                  listener_.on_closed(id, cause.what());
                  clients_.erase(id);
                  channels_.erase(ConnectionId{id});
                });
}

void Connections::sweep(int limit) {
  std::vector<ConnectionId> silent;
  for (auto& [id, guest] : clients_) {
    if (++guest.silent_sweeps > limit) silent.push_back(id);
  }
  for (const ConnectionId id : silent) {
    expel(id, {Errc::unreachable, "the coordinator has given up this client, which was silent"});
  }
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
  clients_.erase(connection);
  if (const auto closing = channels_.extract(connection)) closing.mapped()->finish();
}

void Connections::receive(ConnectionId connection, std::span<const std::uint64_t> frame) {
  Caller caller{connection};
  try {
    control::Envelope envelope = control::decode(frame);
    if (const auto guest = clients_.find(connection); guest != clients_.end()) {
      guest->second.silent_sweeps = 0;
      if (guest->second.surplus && !std::holds_alternative<control::Join>(envelope.message)) {
        throw Error(Errc::refused,
                    fmt::format("the coordinator takes at most {} clients", kMaxClients));
      }
    }
    if (std::holds_alternative<control::Alive>(envelope.message)) return;
    caller.request = envelope.request;
    listener_.on_message(caller, std::move(envelope.message));
  } catch (const Error& error) {
    const control::Failure failure{error.code(), error.what()};
    if (caller.request != 0) return answer(caller, failure);
    expel(connection, failure);
  }
}

void Connections::expel(ConnectionId connection, const control::Failure& failure) {
  const auto found = channels_.find(connection);
  if (found == channels_.end()) return;
  log_(LogLevel::warning, "closing the connection from {}: {}",
       format_endpoint(found->second->remote()), failure.text);
  close(connection, failure);
  listener_.on_closed(connection, failure.text);
}

}  // namespace sluice::server
