#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/simulation/world.h"
#include "tests/support/list_store.h"
#include "worker/agent/agent.h"
#include "worker/store/memory/store.h"

namespace sluice::simulation {

struct WorkerSpec {
  std::string name;
  std::string machine;
  std::uint64_t memory = 0;
  // Bytes a second.
  double rate = 0;
  bool parking = false;
};

// Hosts the real Agent and Store, as worker::Runtime does. Its objects have sizes, but no bytes.
class WorkerProcess final : public Process {
 public:
  // `parked` is what an earlier process has left on the disk.
  WorkerProcess(World& world, WorkerSpec spec, const std::vector<ObjectInfo>& parked);

  void start();
  // Ends the process from outside.
  void kill();
  void notice(const Notice& notice);
  void withdraw(const std::string& source);
  // Does nothing if the gate refuses the task.
  void try_task(const std::string& key, const TaskEstimate& estimate);
  // A client's write. Returns whether it fitted.
  bool write(const ObjectInfo& object, std::function<void()> then);

  [[nodiscard]] const WorkerSpec& spec() const { return spec_; }
  [[nodiscard]] std::vector<ObjectInfo> objects() const { return list_all(store_); }

 private:
  // A send goes through these in order. Each needs both processes, and the path between them.
  enum class Stage { offer, commit, acknowledge };

  struct Transfer {
    worker::output::StartSend send;
    Stage stage = Stage::offer;
    std::vector<transfer::Slot> slots;
    std::optional<Error> error;
    bool has_ended = false;
  };

  struct Task {
    TaskEstimate estimate;
    ObjectInfo result;
  };

  void step(worker::Input input);
  void tick();
  void on_commit(std::vector<ObjectInfo> objects, transfer::Origin origin);
  void stop(History::Cause cause);

  void carry_out(worker::output::Connect out);
  void carry_out(worker::output::Disconnect out);
  void carry_out(worker::output::Transmit out);
  void carry_out(const worker::output::Started& out);
  void carry_out(const worker::output::StoreResult& out);
  void carry_out(const worker::output::PutEnded& out);
  void carry_out(worker::output::StartSend out);
  void carry_out(worker::output::AbortSends out);
  void carry_out(const worker::output::StartProbe& out);
  void carry_out(worker::output::Flush out);
  void carry_out(const worker::output::Log& out);
  void carry_out(worker::output::Exit out);
  void carry_out(const control::Store& out);
  void carry_out(const control::Erase& out);
  void carry_out(control::Reserve out);
  // The simulated tasks run to their end, and write only with puts.
  void carry_out(
      const OneOf<worker::output::NoticeBegan, worker::output::NoticeEnded,
                  worker::output::StopTasks, control::Watch, control::Find> auto& /*out*/) {}
  // The simulated fleet has no bucket.
  void carry_out(
      const OneOf<worker::output::FleetChanged, control::UseBucket, control::Download,
                  control::Uploaded, control::Verify, control::Tombstone> auto& /*out*/) {}

  void advance(Transfer& transfer, TimePoint progress_at);
  [[nodiscard]] Duration offer(Transfer& transfer, WorkerProcess& peer);
  void end_transfer(Transfer& transfer, std::optional<Error> error);

  World& world_;
  WorkerSpec spec_;
  WorkerId id_;
  WorkerHistory& history_;
  worker::Store store_;
  worker::Agent agent_;
  Socket* socket_ = nullptr;
  // When the coordinator sent the message that the agent is obeying, if it is obeying one.
  std::optional<TimePoint> ordered_at_;
  std::list<Transfer> transfers_;
  TimePoint link_free_at_;
  worker::PutId last_put_ = 0;
  std::map<worker::PutId, Task> tasks_;
};

}  // namespace sluice::simulation
