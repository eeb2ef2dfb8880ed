#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "sluice/types.h"

namespace sluice::testing {

// A blocking socket on loopback.
class RawSocket {
 public:
  RawSocket() : RawSocket(socket(AF_INET, SOCK_STREAM, 0)) {}
  explicit RawSocket(int descriptor) : descriptor_(descriptor) {}
  RawSocket(const RawSocket&) = delete;
  RawSocket& operator=(const RawSocket&) = delete;
  ~RawSocket() { close(descriptor_); }

  bool connect_to(const Endpoint& peer) const {
    sockaddr_in address = loopback(peer.port);
    return connect(descriptor_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  }

  [[nodiscard]] Endpoint listen_anywhere() const {
    sockaddr_in address = loopback(0);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    SLUICE_CHECK(bind(descriptor_, generic, size) == 0 && listen(descriptor_, SOMAXCONN) == 0 &&
                 getsockname(descriptor_, generic, &size) == 0);
    return {.port = ntohs(address.sin_port)};
  }

  [[nodiscard]] int accept_one() const { return accept(descriptor_, nullptr, nullptr); }

  void write(std::string_view bytes) const {
    send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  void hang_up() const { shutdown(descriptor_, SHUT_RDWR); }

  // Empty at the end.
  [[nodiscard]] std::string read_some() const {
    std::array<char, 65536> buffer;
    const ssize_t size = recv(descriptor_, buffer.data(), buffer.size(), 0);
    return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
  }

  [[nodiscard]] pollfd input() const { return {descriptor_, POLLIN, 0}; }

 private:
  static sockaddr_in loopback(std::uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  int descriptor_;
};

// A TCP proxy that injects faults at given offsets in one direction of each connection.
class Proxy {
 public:
  static constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

  struct Faults {
    bool on_answers = false;
    std::uint64_t flip_at = kNever;
    std::uint64_t freeze_at = kNever;
    // Once this many bytes have passed over all connections, each connection that carries more is
    // cut, up to `cuts` of them. With `cut_all`, each cut also ends every other open connection.
    std::uint64_t cut_at = kNever;
    bool cut_all = false;
    // Only the side that dialled sees a cut.
    bool half_open = false;
    int cuts = std::numeric_limits<int>::max();
    // How many connections get a flipped byte.
    int flips = std::numeric_limits<int>::max();
  };

  Proxy(const Endpoint& target, const Faults& faults)
      : faults_(faults),
        flips_left_(faults.flips),
        cuts_left_(faults.cuts),
        endpoint_(listener_.listen_anywhere()),
        acceptor_([this, target](const std::stop_token& stop) { accept_all(stop, target); }) {}

  [[nodiscard]] Endpoint endpoint() const { return endpoint_; }
  [[nodiscard]] bool frozen() const { return frozen_; }
  [[nodiscard]] int connections() const { return connections_; }
  // The bytes that have passed in the direction with the faults.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  static constexpr std::uint64_t kHandshakeAndOffer = 10'000;
  static constexpr int kPollMilliseconds = 10;

  void accept_all(const std::stop_token& stop, const Endpoint& target) {
    std::vector<std::jthread> relays;
    while (!stop.stop_requested()) {
      pollfd input = listener_.input();
      if (poll(&input, 1, kPollMilliseconds) <= 0) continue;
      ++connections_;
      relays.emplace_back([&, client = listener_.accept_one()] { relay(stop, client, target); });
    }
  }

  void relay(const std::stop_token& stop, int client, const Endpoint& target) {
    const std::array<RawSocket, 2> ends{RawSocket(client), RawSocket()};
    if (!ends[1].connect_to(target)) return;
    forward_until_cut(stop, ends);
    if (!faults_.half_open) return;
    ends[0].hang_up();
    while (!stop.stop_requested()) poll(nullptr, 0, kPollMilliseconds);
  }

  void forward_until_cut(const std::stop_token& stop, const std::array<RawSocket, 2>& ends) {
    const std::size_t faulty_side = faults_.on_answers ? 1 : 0;
    const int full_cuts = full_cuts_;
    std::uint64_t seen = 0;
    while (!stop.stop_requested() && full_cuts_ == full_cuts) {
      if (bytes_ >= faults_.cut_at && seen > kHandshakeAndOffer && cuts_left_-- > 0) {
        if (faults_.cut_all) ++full_cuts_;
        return;
      }
      std::array<pollfd, 2> inputs{ends[0].input(), ends[1].input()};
      if (seen >= faults_.freeze_at) {
        frozen_ = true;
        inputs[faulty_side].fd = -1;
      }
      poll(inputs.data(), inputs.size(), kPollMilliseconds);
      for (std::size_t from = 0; from < ends.size(); ++from) {
        if (inputs[from].revents == 0) continue;
        std::string bytes = ends[from].read_some();
        if (bytes.empty()) return;
        if (from == faulty_side) {
          const std::uint64_t place = faults_.flip_at - seen;
          if (faults_.flip_at >= seen && place < bytes.size() && flips_left_-- > 0)
            bytes[place] ^= 1;
          seen += bytes.size();
          bytes_ += bytes.size();
        }
        ends[1 - from].write(bytes);
      }
    }
  }

  Faults faults_;
  std::atomic<int> flips_left_;
  std::atomic<int> cuts_left_;
  std::atomic<int> full_cuts_ = 0;
  std::atomic<std::uint64_t> bytes_ = 0;
  std::atomic<int> connections_ = 0;
  std::atomic<bool> frozen_ = false;
  RawSocket listener_;
  Endpoint endpoint_;
  std::jthread acceptor_;
};

}  // namespace sluice::testing
