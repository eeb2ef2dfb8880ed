#pragma once

#include <array>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/simulation/process.h"
#include "transfer/rpc/messages.h"

namespace sluice::simulation {

class Network;

// One end of a control connection. As with TCP, messages keep their order, a partition only delays
// them, a reset loses those on the way, and the death of a machine closes nothing.
class Socket {
 public:
  struct Handlers {
    std::function<void(control::Envelope, TimePoint sent_at)> on_message;
    std::function<void()> on_closed;
  };

  Socket(Network& network, Process& owner) : network_(network), owner_(owner) {}

  void start(Handlers handlers) { handlers_ = std::move(handlers); }
  void send(control::Envelope envelope);
  // The peer gets what has been sent, and then hears of the end.
  void close();
  [[nodiscard]] bool is_open() const { return open_; }
  [[nodiscard]] const Process& peer() const { return peer_->owner_; }

 private:
  friend class Network;

  struct Segment {
    // Empty for the end of the stream.
    std::optional<control::Envelope> envelope;
    TimePoint sent_at;
  };

  void push(std::optional<control::Envelope> envelope);
  void deliver_next();
  void receive(Segment segment);

  Network& network_;
  Process& owner_;
  Socket* peer_ = nullptr;
  Handlers handlers_;
  bool open_ = true;
  bool reset_ = false;
  bool delivering_ = false;
  std::deque<Segment> outgoing_;
};

// Which machines can reach each other, and the control connections between them.
class Network {
 public:
  // As one side of a partition, it stands for every other machine.
  static constexpr const char* kEveryone = "";

  explicit Network(Environment& environment) : environment_(environment) {}

  [[nodiscard]] bool can_reach(const std::string& from, const std::string& to) const;
  [[nodiscard]] Duration latency() { return environment_.dice.between(50us, 1ms); }
  void partition(const std::string& one, const std::string& other, Duration length);
  void power_off(const std::string& machine) { off_.insert(machine); }
  [[nodiscard]] bool is_off(const std::string& machine) const { return off_.contains(machine); }

  // Replaces the listener. A paused one's kernel still accepts connections.
  void listen(Process& process, std::function<void(Socket&)> on_accepted);
  // Calls back with null if the listener has ended, or cannot be reached.
  void connect(Process& from, std::function<void(Socket*)> done);
  // Resets each connection of the process. An end may learn of it only when it next sends.
  void reset(const Process& process);
  void close_all(const Process& process);

  // Called as each message is about to arrive, so that a fault can strike between any two.
  std::function<void(const control::Message&)> on_delivery;

 private:
  friend class Socket;

  struct Partition {
    std::string one;
    std::string other;
    TimePoint ends_at;
  };

  Environment& environment_;
  std::vector<Partition> partitions_;
  std::set<std::string> off_;
  // The deliveries that wait for a partition to end.
  std::vector<Socket*> blocked_;
  Process* listener_ = nullptr;
  std::function<void(Socket&)> on_accepted_;
  std::deque<Socket> sockets_;
};

}  // namespace sluice::simulation
