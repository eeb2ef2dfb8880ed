#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/core.h"
#include "tests/coordinator/machines/cloud.h"

namespace sluice::core {

using namespace std::chrono_literals;

inline constexpr std::uint64_t kGB = 1'000'000'000;

struct Process {
  std::string name;
  std::string machine;
  std::map<std::string, std::uint64_t> objects;
  std::uint32_t tasks = 0;
  bool alive = true;
  bool leaving = false;
  // What it tells the core that its machine is.
  std::string machine_id;
};

// The real core, with a cloud and workers in virtual time. Links carry 1 GB/s. It throws as soon as
// the core breaks a rule of the fleet.
class World {
 public:
  explicit World(FleetOptions fleet = {}, std::uint64_t seed = 1);

  void tell(Event event);
  void run_until(Duration time);
  // The next core knows only what this one asked to have remembered.
  void restart(Duration downtime = {});
  // The host itself stands still.
  void pause(Duration length) { paused_until_ = clock.now() + length; }

  WorkerId start_worker(const std::string& name, const std::string& machine);
  WorkerId start_worker(const std::string& name, const std::string& machine,
                        const std::string& machine_id);
  // The worker learns the id of its machine.
  void identify(WorkerId worker);
  // Starts a worker that Sluice did not launch, and raises the target to `machines` and that one.
  // Silence counts against a worker only while the coordinator hears another.
  void add_bystander(std::uint32_t machines);
  // The first live worker on the machine.
  [[nodiscard]] WorkerId worker_on(const std::string& machine) const;
  void store(WorkerId worker, int count, std::uint64_t size = kGB);
  void remove_objects(WorkerId worker);
  void set_tasks(WorkerId worker, std::uint32_t tasks);
  // The cloud announces the machine's end, and keeps its word.
  void preempt(const std::string& machine, Duration grace);

  [[nodiscard]] Status status() const { return core->status(); }
  [[nodiscard]] std::string why(const std::string& name = {}) const;
  [[nodiscard]] std::size_t objects_alive() const;

  sim::Network no_network{0};
  sim::Clock clock{no_network};
  Cloud cloud;
  std::unique_ptr<Core> core;
  std::map<WorkerId, Process> processes;
  std::vector<LostTasks> lost_tasks;
  std::vector<std::string> log;

  Duration boot = 60s;
  int workers_per_machine = 1;
  // The machine id that a worker on this machine of the cloud has.
  std::function<std::string(const std::string&)> own_id = std::identity{};
  // If set, launched workers join without a machine id, and learn it this much later.
  std::optional<Duration> identifies_after;
  std::uint64_t memory = 16 * kGB;
  // Workers are named after the lowest address that is free, and not after their machine.
  bool reuses_addresses = false;

 private:
  void boot_core();
  void boot_worker(const std::string& name, const std::string& machine);
  void join(WorkerId worker, bool returning);
  void beat();
  void end_process(WorkerId worker);
  [[nodiscard]] std::vector<WorkerId> holders_of(const std::string& key) const;
  void report_holders(const std::string& key, std::uint64_t size);
  void report_copies(WorkerId worker);
  void report_usage(WorkerId worker);
  void check() const;
  [[nodiscard]] std::string name_for(const std::string& machine, int index) const;
  template <typename Call>
  void call_cloud(const Call& call);

  void obey(const Refuse& command) { end_process(command.worker); }
  void obey(const SetState& command);
  void obey(const ListObjects& command) { report_copies(command.worker); }
  void obey(const Sync& command);
  void obey(const Probe& command);
  void obey(const Send& command);
  void obey(const Abort& command) { aborted_.insert(command.send); }
  void obey(const DropCopies& command);
  void obey(const Release& command);
  void obey(const Note& command);
  void obey(const Launch& command);
  void obey(const Terminate& command);
  void obey(const ListMachines& command);
  void obey(const RememberMachine& command);
  void obey(const RememberScale& command) { scale_ = command.machines; }
  void obey(const ReportTasks& command) { lost_tasks.push_back(command.tasks); }
  void obey(const auto& /*command*/) {}

  FleetOptions fleet_;
  int run_ = 0;
  bool stepping_ = false;
  std::deque<Event> events_;
  std::optional<TimePoint> wake_at_;
  TimePoint paused_until_;
  std::set<CommandId> aborted_;
  std::map<std::string, TimePoint> deadlines_;
  std::set<std::string> leavers_;
  // This host keeps no drains, so a retired machine stays after a restart, beside its successor.
  std::set<std::string> leavers_at_restart_;
  std::set<std::string> told_to_terminate_;
  int objects_made_ = 0;
  std::map<std::string, MachineRecord> journal_;
  std::optional<std::uint32_t> scale_;
};

}  // namespace sluice::core
