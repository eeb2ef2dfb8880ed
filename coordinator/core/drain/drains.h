#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/drain/reports.h"

namespace sluice::core {

// The life of each drain: notice, hold, sending, last check, and release, cancellation or death.
// Each goes its own way; none waits for another. Every worker that is passed in is a member.
class Drains {
 public:
  Drains(Context& context, Members& members, const Links& links, KnownCopies& copies,
         SendTracker& sends, Reports& reports)
      : context_(context),
        members_(members),
        links_(links),
        copies_(copies),
        sends_(sends),
        reports_(reports) {}

  [[nodiscard]] const std::map<WorkerId, Drain>& all() const { return drains_; }
  [[nodiscard]] const Drain* find(WorkerId worker) const;
  [[nodiscard]] const Drain& at(WorkerId worker) const { return drains_.at(worker); }

  void notice(WorkerId worker, const Notice& notice);
  void withdraw(WorkerId worker, const std::string& source);
  // Opens a drain for a worker that is draining alone, and whose notice has not got through.
  // If the worker answers a Sync with no notice, its objects were from an earlier drain.
  void notice_solo_drain(WorkerId worker);
  // Gives a restarted worker the notices of its predecessor and its machine.
  void inherit_notices(WorkerId worker);
  // The worker's machine has just become known. Each of the two gets the other's notices.
  void share_machine_notices(WorkerId worker);
  // Opens a drain again, for a suspect worker. Its notices stand until the worker resumes.
  // It replaces a drain that was restored from an earlier record.
  void restore(const DrainRecord& record);
  // Brings the notices of a worker that is still suspect in line with those that it reports.
  void reconcile(const Resumed& event);
  // Repeats what a worker that is connected again may have missed.
  void resume(WorkerId worker);

  void on(const CopiesReported& event);
  void on(const CostsUnknown& event);
  void on(const WorkRestarted& event);
  // Returns whether the leaver has passed its last check, and is to be released.
  [[nodiscard]] bool on(const Synced& event);
  void follow_plan(WorkerId worker, Outlook outlook);
  void replace(WorkerId worker, const Member& replacement);
  void note_first_byte(WorkerId worker);
  // Takes the drain's next step, if the worker has a drain and the state and the time allow one.
  void advance(WorkerId worker);
  // The next time at which `advance` may have something to do.
  [[nodiscard]] TimePoint wake_at(const Drain& drain) const;
  // Ends and reports the drain. Unless it is cancelled, the worker is about to be removed.
  void close(WorkerId worker, Ending ending);

  // The workers that have begun or ceased to leave since the last call.
  [[nodiscard]] std::set<WorkerId> take_changed() { return std::exchange(changed_, {}); }

 private:
  void notice_machine(WorkerId worker, const Notice& notice, Duration heard_ago);
  void notice_worker(WorkerId worker, const Notice& notice, Duration heard_ago);
  void open(Drain& drain);
  void update_rank(const Drain& drain);
  bool end_hold_if_due(Drain& drain);
  void tell_leaver(const Drain& drain);
  void force_moves_if_due(Drain& drain);
  void sync(Drain& drain, Drain::PendingSync::Purpose purpose);
  [[nodiscard]] bool may_go(const Drain& drain) const;
  [[nodiscard]] bool is_stranded(const Drain& drain) const;

  Context& context_;
  Members& members_;
  const Links& links_;
  KnownCopies& copies_;
  SendTracker& sends_;
  Reports& reports_;
  std::map<WorkerId, Drain> drains_;
  std::set<WorkerId> changed_;
};

}  // namespace sluice::core
