#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/core.h"

namespace sluice::core {

// The host of a core in a transcript. These are its events:
//
//   join W [KEY:SIZE]... [memory=SIZE] [parking]   a new worker, with 1 GB unless it says otherwise
//   store W KEY:SIZE...    a task's results, each a new version
//   tasks W COUNT          that many run on it now
//   notice W [within=TIME [assumed]]   the deadline is firm, unless it says otherwise
//   withdraw W
//   arrive SEND            the objects of that send reach their receiver
//   fail SEND
//   mute W                 it sends no heartbeats and answers nothing, but stays connected
//   disconnect W
//   resume W               it connects again, and reports its copies and its notice
//   die W                  its process is known to be gone
//   wait TIME
//   pause TIME             the host stands still
//   restart                a new core, with what the last one asked to have remembered
//   report W               adds the report of its latest drain to the answer
//
// Workers send heartbeats and answer Syncs and probes by themselves. Links measure 1 GB/s, and
// leases last 10 s. Answers leave out those exchanges, reservations, fallbacks, the gate during a
// hold, and log lines below a warning. Sends are numbered from 1.
class Player {
 public:
  Player() { restart(); }

  // Throws if the line is not understood, or if the core breaks an invariant.
  void play(const std::string& line);
  // One line for each command since the last call.
  [[nodiscard]] std::string take_answer();

 private:
  using Words = std::vector<std::string>;

  struct Worker {
    WorkerJoined joined;
    // The versions that it really holds.
    std::set<std::uint64_t> copies;
    std::uint32_t tasks = 0;
    bool has_notice = false;
    bool firm = true;
    std::optional<TimePoint> deadline;
    WorkerState state = WorkerState::running;
    bool member = true;
    bool connected = true;
    bool mute = false;

    [[nodiscard]] WorkerId id() const { return joined.worker; }
    [[nodiscard]] bool responds() const { return member && connected && !mute; }
  };

  struct Object {
    ObjectInfo info;
    // The members whose copies the host has heard of.
    std::set<WorkerId> holders;
  };

  void join(const Words& words);
  void store(Worker& worker, const std::string& key_and_size);
  void notice(Worker& worker, const Words& words);
  void arrive(const Send& send);
  void resume(Worker& worker);
  void wait(Duration time);
  void restart();
  void remove(Worker& worker);

  void report_holders(const Object& object);
  void report_copies(const Worker& worker);
  void report_usage(const Worker& worker);
  void run();
  void check_status() const;

  void obey(const Refuse& command);
  void obey(const SetState& command);
  void obey(const Admit& command);
  void obey(const ListObjects& command) { report_copies(at(command.worker)); }
  void obey(const Sync& command);
  void obey(const Probe& command);
  void obey(const Send& command);
  void obey(const Abort& command);
  void obey(const DropCopies& command);
  void obey(const Release& command);
  void obey(const Publish& command);
  void obey(const RememberDrain& command) { journal_[command.record.report.id] = command.record; }
  void obey(const Note& command);
  void obey(const ReportTasks& command);
  void obey(const auto& /*command*/) {}

  [[nodiscard]] Worker& at(WorkerId worker) { return workers_.at(worker - 1); }
  [[nodiscard]] const std::string& name(WorkerId worker) { return at(worker).joined.name; }
  [[nodiscard]] Worker& named(const std::string& name);
  [[nodiscard]] Notice notice_of(const Worker& worker) const;
  void say(const std::string& line) { answer_ += line + '\n'; }

  std::unique_ptr<Core> core_;
  TimePoint now_;
  TimePoint beat_at_;
  std::optional<TimePoint> wake_at_;
  std::deque<Event> events_;
  std::string answer_;
  std::deque<Worker> workers_;
  // By version, which is unique across keys.
  std::map<std::uint64_t, Object> objects_;
  std::vector<Send> sends_;
  std::map<DrainId, DrainRecord> journal_;
  CommandId first_command_ = 0;
};

}  // namespace sluice::core
