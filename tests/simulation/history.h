#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/simulation/process.h"
#include "transfer/rpc/messages.h"

namespace sluice::simulation {

// What has really happened to one worker process.
struct WorkerHistory {
  const Process& process;
  std::string name;
  // The time of the coordinator's latest word from it, on History::attentive_time.
  Duration heard_at{};
  // When a coordinator first heard it.
  std::optional<TimePoint> joined_at;
  // When a coordinator last gave it up, unless it has joined again since.
  std::optional<TimePoint> given_up_at;
  std::optional<TimePoint> ended_at;
  // Its own notice, and when the platform gave it.
  std::optional<Notice> notice;
  TimePoint noticed_at;
  // When anyone last asked it to leave.
  TimePoint asked_to_leave_at;
  // An operator has been told that it stays, and nobody has asked it to leave since.
  bool promised_to_stay = false;
  bool was_ever_withdrawn = false;
  // A send of its own has waited for a peer whose machine was gone, which costs up to 5 s.
  bool has_stalled = false;
  // What coordinators have told it of its open drain.
  WorkerState state = WorkerState::running;
  std::optional<DrainId> drain;
};

// What has really happened to one version of a key.
struct ObjectHistory {
  ObjectInfo info;
  // Its writer was told that it is stored, and nobody has asked since to remove or overwrite it.
  bool is_wanted = false;
  TimePoint acknowledged_at;
  std::set<const WorkerHistory*> holders;
  // The workers that have ever held it, and when each last got it.
  std::map<const WorkerHistory*, TimePoint> ever_held_by;
  // The workers that held it when they were killed.
  std::vector<const WorkerHistory*> killed_holders;
};

// The ground truth of one run, which no process of the fleet can see.
class History {
 public:
  // Why a copy is destroyed. If not by accident, it is Sluice's own doing.
  struct Cause {
    bool by_accident = false;
    // When the coordinator ordered it. Empty if the worker decided alone.
    std::optional<TimePoint> ordered_at;
  };

  explicit History(const Environment& environment) : environment_(environment) {}

  WorkerHistory& add_worker(const Process& process, const std::string& name);
  void noticed(WorkerHistory& worker, const Notice& notice);
  void withdrawn(WorkerHistory& worker);
  void withdrawn_by_coordinator(const std::string& name);
  void told(WorkerHistory& worker, const control::Message& message);
  void ended(WorkerHistory& worker);
  void heard(const Process& sender, const control::Message& message);
  void given_up(const std::string& name);
  void asked_to_leave(const std::string& name);
  // A cancellation that was asked for at that time has succeeded.
  void promised_to_stay(const std::string& name, TimePoint asked_at);

  void copy_made(WorkerHistory& worker, const ObjectInfo& object);
  void copy_destroyed(const WorkerHistory& worker, const ObjectInfo& object, Cause cause);
  // A client is about to remove or overwrite the key.
  void unwanted(const std::string& key);
  void acknowledged(const ObjectInfo& object);
  void removed(const std::string& key, TimePoint asked_at);

  void launch_decided(const std::string& token) {
    launches_.try_emplace(token, environment_.now());
  }

  // The coordinator can hear nobody for this long, and may need the first moments to notice that.
  void coordinator_deafened(Duration length);
  // It has forgotten what it learnt from that time on.
  void coordinator_crashed(TimePoint forgets_since);

  // The time since the start, without that in which the coordinator was paused or cut off.
  [[nodiscard]] Duration attentive_time() const;
  // Whether a crash has made the coordinator forget anything that it learnt between these times.
  [[nodiscard]] bool was_forgotten(TimePoint from, TimePoint until) const;
  [[nodiscard]] WorkerHistory* find(const Process& process);
  [[nodiscard]] const std::deque<WorkerHistory>& workers() const { return workers_; }
  // By version.
  [[nodiscard]] const std::map<std::uint64_t, ObjectHistory>& objects() const { return objects_; }

  // When each launch was decided, by its token.
  [[nodiscard]] const std::map<std::string, TimePoint>& launches() const { return launches_; }

  struct Removal {
    TimePoint asked_at;
    TimePoint answered_at;
  };
  // The keys whose last operation was a removal that succeeded.
  [[nodiscard]] const std::map<std::string, Removal>& removals() const { return removals_; }

 private:
  struct Interval {
    TimePoint from;
    TimePoint until;
  };

  const Environment& environment_;
  std::deque<WorkerHistory> workers_;
  std::map<std::uint64_t, ObjectHistory> objects_;
  std::map<std::string, Removal> removals_;
  std::map<std::string, TimePoint> launches_;
  // In order, and none overlaps another.
  std::vector<Interval> deaf_;
  std::vector<Interval> forgotten_;
};

}  // namespace sluice::simulation
