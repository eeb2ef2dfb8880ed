#include "worker/notices/feed.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <list>
#include <optional>

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/process.h"
#include "base/vocabulary.h"

namespace sluice::notices {
namespace {

using process::Descriptor;

// A release that changes the form of a reading must change this, so that it shares with no other.
constexpr int kFeedVersion = 1;
constexpr std::size_t kLargestReading = 8192;
// Each costs the publisher a descriptor. Further workers hear nothing, and read for themselves.
constexpr std::size_t kMostSubscribers = 128;
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// An abstract address needs no folder, and is free again the moment its process dies.
sockaddr_un abstract_address(const std::string& topic) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::string name = fmt::format("sluice-feed-{}-{}-{:x}", kFeedVersion, ::geteuid(),
                                       std::hash<std::string>{}(topic));
  name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return address;
}

// Anyone can take an abstract address, and another user must not be able to forge a notice.
bool is_own_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

// One worker's part in a feed: it publishes, subscribes, or does neither and reads for itself.
class Follower {
 public:
  Follower(const Feed& feed, const std::stop_token& stop) : feed_(feed), stop_(stop) {}

  void run() {
    const std::stop_callback on_stop(stop_, [this] { ::eventfd_write(stopped_.get(), 1); });
    while (!stop_.stop_requested()) {
      if (role_ == Role::alone && !feed_.topic.empty()) join();
      const TimePoint read_at = role_ == Role::subscriber ? std::max(due_at_, silent_at_) : due_at_;
      const bool is_ready = wait_until(read_at);
      if (is_ready && role_ == Role::publisher) accept();
      if (is_ready && role_ == Role::subscriber) {
        receive();
      } else if (TimePoint::clock::now() >= read_at && !stop_.stop_requested()) {
        read();
      }
    }
  }

 private:
  enum class Role { alone, publisher, subscriber };

  void join() {
    const sockaddr_un local = abstract_address(feed_.topic);
    const auto* const address = reinterpret_cast<const sockaddr*>(&local);
    const int socket = socket_.emplace(::socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0)).get();
    if (::bind(socket, address, sizeof(local)) == 0) {
      if (::listen(socket, kMostSubscribers) == 0) role_ = Role::publisher;
    } else if (::connect(socket, address, sizeof(local)) == 0 && is_own_user(*socket_)) {
      role_ = Role::subscriber;
      // A publisher that exits again and again must not keep the others from reading.
      if (latest_.empty()) silent_at_ = due_at_ + feed_.patience;
    }
    if (role_ == Role::alone) socket_.reset();
  }

  // Returns whether the socket has something for this worker.
  [[nodiscard]] bool wait_until(TimePoint until) const {
    const bool has_socket = socket_ && subscribers_.size() < kMostSubscribers;
    std::array waits{pollfd{stopped_.get(), POLLIN},
                     pollfd{has_socket ? socket_->get() : -1, POLLIN}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - TimePoint::clock::now());
    ::poll(waits.data(), waits.size(), std::max(0, static_cast<int>(left.count())));
    return waits[1].revents != 0;
  }

  void accept() {
    const Descriptor& subscriber =
        subscribers_.emplace_back(::accept4(socket_->get(), nullptr, nullptr, kSocketFlags));
    if (subscriber.get() < 0) {
      leave();  // This worker is out of descriptors, so another has to publish.
    } else if (!is_own_user(subscriber) || !send_latest(subscriber)) {
      subscribers_.pop_back();
    }
  }

  // Only the newest reading of a live publisher counts, since a worker that was stopped finds
  // outdated ones queued.
  void receive() {
    std::array<char, kLargestReading> buffer{};
    ssize_t newest = 0;
    ssize_t size = 0;
    while ((size = ::recv(socket_->get(), buffer.data(), buffer.size(), 0)) > 0) newest = size;
    if (size == 0 || errno != EAGAIN) return leave();
    if (newest == 0) return;
    take({buffer.data(), static_cast<std::size_t>(newest)});
    silent_at_ = due_at_ + feed_.patience;
  }

  void read() {
    std::string reading = feed_.read();
    if (!stop_.stop_requested()) take(std::move(reading));
  }

  void take(std::string reading) {
    latest_ = std::move(reading);
    subscribers_.remove_if([&](const Descriptor& one) { return !send_latest(one); });
    due_at_ = TimePoint::clock::now() + feed_.on_reading(latest_);
  }

  [[nodiscard]] bool send_latest(const Descriptor& subscriber) const {
    return latest_.empty() ||
           ::send(subscriber.get(), latest_.data(), latest_.size(), MSG_NOSIGNAL) > 0;
  }

  void leave() {
    role_ = Role::alone;
    socket_.reset();
    subscribers_.clear();
  }

  const Feed& feed_;
  const std::stop_token& stop_;
  const Descriptor stopped_{::eventfd(0, EFD_CLOEXEC)};
  Role role_ = Role::alone;
  std::optional<Descriptor> socket_;
  std::list<Descriptor> subscribers_;
  std::string latest_;
  TimePoint due_at_ = TimePoint::clock::now();
  TimePoint silent_at_;
};

}  // namespace

void follow(const Feed& feed, const std::stop_token& stop) { Follower(feed, stop).run(); }

}  // namespace sluice::notices
