#pragma once

#include <functional>
#include <map>
#include <optional>

#include "coordinator/server/server.h"
#include "tests/coordinator/machines/cloud.h"
#include "tests/simulation/worker_process.h"

namespace sluice::simulation {

inline constexpr const char* kCoordinatorMachine = "coordinator";

// The disk under the journal. It outlives each coordinator process.
struct Disk {
  journal::Records records;
  TimePoint full_until;
  // A commit that begins before this time ends no sooner.
  TimePoint stalled_until;
};

// Hosts the real Server, as sluice::Coordinator does.
class CoordinatorProcess final : public Process {
 public:
  CoordinatorProcess(World& world, const server::Options& options, Disk& disk, core::Cloud& cloud);

  void crash();
  // Null while the server is not running.
  [[nodiscard]] const core::Core* core() const { return is_alive() ? server_.core() : nullptr; }

 private:
  void accept(Socket& socket);
  void step(server::Input input);

  void carry_out(server::output::Transmit out);
  void carry_out(const server::output::Close& out);
  void carry_out(const server::output::CheckPort& out);
  void carry_out(server::output::Record out);
  void carry_out(server::output::Commit out);
  void carry_out(const server::output::Log& out);
  void carry_out(const core::Launch& out);
  void carry_out(const core::Terminate& out);
  void carry_out(const core::ListMachines& out);
  void carry_out(const Decision& out);
  void carry_out(const DrainReport& out);
  void carry_out(const LostTasks& out);
  // The provider acts even if this process has ended meanwhile.
  void call_provider(std::function<server::Input()> call);

  World& world_;
  Disk& disk_;
  core::Cloud& cloud_;
  journal::Records journal_ = disk_.records;
  // Since when the journal has had changes that are not on the disk.
  std::optional<TimePoint> uncommitted_since_;
  server::Server server_;
  std::optional<TimePoint> wake_at_;
  std::size_t steps_at_once_ = 0;
  TimePoint stepped_at_;
  server::ConnectionId last_connection_ = 0;
  std::map<server::ConnectionId, Socket*> sockets_;
};

}  // namespace sluice::simulation
