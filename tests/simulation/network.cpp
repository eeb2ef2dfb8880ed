#include "tests/simulation/network.h"

#include <algorithm>

namespace sluice::simulation {
namespace {

constexpr Duration kConnectTimeout = 1s;
// TCP backs off while it gets no answer, so a stream may resume well after its partition ends.
constexpr Duration kLongestRetransmitDelay = 400ms;

}  // namespace

void Socket::send(control::Envelope envelope) {
  if (!open_) return;
  if (!reset_) return push(std::move(envelope));
  owner_.after(network_.latency(), [this] { receive({}); });
}

void Socket::close() {
  if (std::exchange(open_, false) && !reset_) push(std::nullopt);
}

void Socket::push(std::optional<control::Envelope> envelope) {
  outgoing_.push_back({std::move(envelope), network_.environment_.now()});
  if (std::exchange(delivering_, true)) return;
  network_.environment_.clock.after(network_.latency(), [this] { deliver_next(); });
}

void Socket::deliver_next() {
  if (!outgoing_.empty() && outgoing_.front().envelope) {
    network_.on_delivery(outgoing_.front().envelope->message);
  }
  if (outgoing_.empty()) return;
  if (!network_.can_reach(owner_.machine(), peer().machine())) {
    return network_.blocked_.push_back(this);
  }
  Segment segment = std::move(outgoing_.front());
  outgoing_.pop_front();
  delivering_ = !outgoing_.empty();
  if (delivering_) network_.environment_.clock.after(10us, [this] { deliver_next(); });
  if (peer().is_running()) return peer_->receive(std::move(segment));
  peer_->owner_.run([this, segment = std::move(segment)] { peer_->receive(segment); });
}

void Socket::receive(Segment segment) {
  if (!open_) return;
  if (segment.envelope) return handlers_.on_message(std::move(*segment.envelope), segment.sent_at);
  open_ = false;
  handlers_.on_closed();
}

bool Network::can_reach(const std::string& from, const std::string& to) const {
  if (is_off(from) || is_off(to)) return false;
  return from == to || std::ranges::none_of(partitions_, [&](const Partition& partition) {
           const auto separates = [&](const std::string& a, const std::string& b) {
             return a == partition.one && (b == partition.other || partition.other == kEveryone);
           };
           return separates(from, to) || separates(to, from);
         });
}

void Network::partition(const std::string& one, const std::string& other, Duration length) {
  partitions_.push_back({one, other, environment_.now() + length});
  environment_.clock.after(length, [this] {
    std::erase_if(partitions_, [&](const Partition& p) { return p.ends_at <= environment_.now(); });
    for (Socket* socket : std::exchange(blocked_, {})) {
      environment_.clock.after(environment_.dice.between({}, kLongestRetransmitDelay),
                               [socket] { socket->deliver_next(); });
    }
  });
}

void Network::listen(Process& process, std::function<void(Socket&)> on_accepted) {
  listener_ = &process;
  on_accepted_ = std::move(on_accepted);
}

void Network::connect(Process& from, std::function<void(Socket*)> done) {
  from.after(latency(), [this, &from, done = std::move(done)] {
    if (!can_reach(from.machine(), listener_->machine())) {
      return from.after(kConnectTimeout, [done] { done(nullptr); });
    }
    if (!listener_->is_alive()) return done(nullptr);
    Socket& near = sockets_.emplace_back(*this, from);
    Socket& far = sockets_.emplace_back(*this, *listener_);
    near.peer_ = &far;
    far.peer_ = &near;
    listener_->run([&far, accept = on_accepted_] { accept(far); });
    done(&near);
  });
}

void Network::reset(const Process& process) {
  for (Socket& socket : sockets_) {
    if (&socket.owner_ != &process && &socket.peer() != &process) continue;
    if (std::exchange(socket.reset_, true)) continue;
    socket.outgoing_.clear();
    if (socket.open_ && environment_.dice.chance(80)) {
      socket.owner_.after(latency(), [&socket] { socket.receive({}); });
    }
  }
}

void Network::close_all(const Process& process) {
  for (Socket& socket : sockets_) {
    if (&socket.owner_ == &process) socket.close();
  }
}

}  // namespace sluice::simulation
