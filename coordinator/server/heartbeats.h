#pragma once

#include <memory>

#include "coordinator/server/sessions.h"

namespace sluice::server {

// Shows the workers that the coordinator is alive, and tells them of peers to turn to if it is not.
class Heartbeats {
 public:
  static constexpr std::chrono::milliseconds kInterval{500};

  Heartbeats(std::uint64_t epoch, Connections& connections, const CoreHost& host, Members& members)
      : epoch_(epoch), connections_(connections), host_(host), members_(members) {}

  // Call it every kInterval.
  void beat();
  // Call it after every event. A large fleet hears of changes only with the next beat.
  void spread_changes();

 private:
  void send_peers();

  std::uint64_t epoch_;
  Connections& connections_;
  const CoreHost& host_;
  Members& members_;
  std::uint64_t roster_sent_ = 0;
};

}  // namespace sluice::server
