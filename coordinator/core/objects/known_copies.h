#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/core/members/members.h"
#include "coordinator/core/objects/copy_set.h"

namespace sluice::core {

// The totals of the objects on one worker.
struct UnsafeObjects {
  // Those that it is to send, waiting or in flight.
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  // Whether it holds unsafe objects that it or another leaver can send, and ones that nobody can.
  bool any_movable = false;
  bool any_immovable = false;
  // Those that its host moves only if it is forced to. Empty if there are none.
  std::optional<std::uint64_t> forcible_bytes;
  // Whether any that it is to send is not in flight yet.
  bool any_waiting = false;
  // Those that are safe through early copies, and that it may yet move to a newer worker.
  bool any_may_move = false;
  std::uint64_t movable_bytes = 0;
  // Whether any of its objects has an early copy.
  bool any_early = false;
};

// Why objects are sent.
enum class SendPurpose {
  save,         // they are unsafe, or parked
  early_copy,   // they are unsafe, and their leaver holds
  move,         // they are safe through early copies, and a better place has come
  spare,        // they have no copy on another machine that stays
  safer_spare,  // all of their copies are on spot machines, and the receiver is not
};

[[nodiscard]] inline bool is_spare(SendPurpose purpose) {
  return purpose == SendPurpose::spare || purpose == SendPurpose::safer_spare;
}

// What a leaver's report says of its objects.
struct Balance {
  // By the name of the receiver.
  std::map<std::string, std::uint64_t> saved_bytes;
  // The immovable ones come first.
  std::vector<const CopySet*> unsaved;
  // The totals of all that it is known to hold.
  std::uint64_t known_bytes = 0;
  std::uint64_t known_objects = 0;
};

// Where the copies are of the objects that matter: those on listed workers, those that keep two
// copies, and with Options::single_copy, those that have several. It forgets every other object.
class KnownCopies {
 public:
  // An object that is no longer in its Send, because its holders have changed.
  struct LeftSend {
    CommandId send = 0;
    std::uint64_t size = 0;
    // That version has been removed or replaced.
    bool outdated = false;
  };

  // An object in flight whose size has been corrected.
  struct Resized {
    CommandId send = 0;
    std::uint64_t before = 0;
    std::uint64_t after = 0;
  };

  // What a report has changed.
  struct Changes {
    std::size_t objects = 0;
    // These come before `left_sends`, which have the corrected sizes.
    std::vector<Resized> resized;
    std::vector<LeftSend> left_sends;
    // The members that held those objects, or hold them now.
    std::set<WorkerId> holders;
    bool has_surplus = false;
  };

  struct Batch {
    CommandId send = 0;
    WorkerId from = 0;
    WorkerId to = 0;
    SendPurpose purpose = SendPurpose::save;
    std::vector<ObjectRef> objects;
    std::uint64_t bytes = 0;
  };

  struct BatchLimits {
    // Taking ends once it has this much,
    std::uint64_t enough_bytes = 0;
    // and never takes more than these.
    std::uint64_t most_bytes = 0;
    std::size_t most_objects = 0;
  };

  KnownCopies(Context& context, const Members& members) : context_(context), members_(members) {}

  // Has the host report the worker's objects from now on, and starts its balance afresh.
  void list(WorkerId worker);
  // Does nothing under protection, or if any of the worker's objects has an early copy.
  void stop_listing(WorkerId worker);
  [[nodiscard]] bool is_listed(WorkerId worker) const;
  [[nodiscard]] Changes on(const CopiesReported& event);
  // The worker is gone, with none of its objects in flight.
  void forget(WorkerId worker);

  // The sets of which the worker is a holder, in the order in which they were made.
  [[nodiscard]] const std::vector<CopySet*>& sets_on(WorkerId worker) const;
  [[nodiscard]] UnsafeObjects unsafe_on(WorkerId worker) const;
  // Whether an early copy of any of its objects is waiting to be dropped.
  [[nodiscard]] bool has_surplus_early_copy(WorkerId worker) const;
  [[nodiscard]] bool has_lasting_copy(const std::string& key, WorkerId beside) const;
  // Whether any object may need a spare copy.
  [[nodiscard]] bool protects() const {
    return context_.policy().protect != Protect::off || sets_that_keep_two_ > 0;
  }
  // The bytes of the spare copies on the worker, or on their way there, that give way to other
  // data.
  [[nodiscard]] std::uint64_t yielding_bytes(const Location& worker) const;
  // What the worker holds that is not known to have a copy on another machine that stays.
  [[nodiscard]] Exposure exposure(const Location& worker) const;
  // What the worker holds that is safe.
  [[nodiscard]] std::uint64_t safe_bytes(WorkerId worker) const;
  // What all members hold, with each known object once.
  [[nodiscard]] std::uint64_t distinct_bytes() const;
  // Early copies count as saved once the leaver is gone or overdue.
  [[nodiscard]] Balance balance(const Location& leaver, bool gone, bool overdue = false) const;
  [[nodiscard]] ObjectInfo info(RecordId id) const {
    return {index_[id].key, index_[id].version, index_[id].size};
  }
  [[nodiscard]] std::vector<ObjectInfo> objects_of(const CopySet& set,
                                                   std::size_t limit = SIZE_MAX) const;
  // Says why the set's objects cannot be moved, and names the first few.
  [[nodiscard]] std::string describe_immovable(const CopySet& set) const;

  // Puts objects of one group in flight, and adds them to `batch`. Returns whether any fitted.
  bool take(GroupId group, BatchLimits limits, Batch& batch);
  // The objects that the Send still has wait again.
  void end_send(WorkerId sender, CommandId send, bool has_objects);
  // The early copies of these holders count as ordinary ones from now on. The set may cease to
  // exist.
  void unmark_early(CopySet& set, const std::vector<const Location*>& holders);
  // Ends the newness of the objects whose time has come, but of only as many as one step allows.
  void age();
  [[nodiscard]] std::optional<TimePoint> next_aging() const;

 private:
  struct Holder {
    std::vector<CopySet*> sets;
    bool listed = false;
    // What it had saved of objects that it no longer holds, by the name of the receiver.
    std::map<std::string, std::uint64_t> saved_and_removed;
  };

  [[nodiscard]] CopySet& set_for(CopySet::Key key);
  [[nodiscard]] std::optional<TimePoint> end_of_newness(const ObjectInfo& object) const;
  [[nodiscard]] bool may_take(const CopySet& set, const Batch& batch) const;
  [[nodiscard]] CopySet& successor(const CopySet* from, CopySet::Key key, WorkerId early_on);
  [[nodiscard]] bool matters(const CopySet::Key& key) const;
  [[nodiscard]] const Location* saved_at(const CopySet& set, const Location& leaver,
                                         bool gone) const;
  void move(RecordId id, CopySet& to, CommandId send);
  void correct(RecordId id, const ObjectInfo& object, Changes& changes);
  void credit_senders(const ObjectRecord& record, const std::vector<WorkerId>& next_holders);
  void rekey(CopySet& set, CopySet::Key key);
  void erase(CopySet& set);

  Context& context_;
  const Members& members_;
  const Location outside_{.id = kOutsideFleet, .name = "other workers"};
  ObjectIndex index_;
  std::map<CopySet::Key, CopySet> sets_;
  std::unordered_map<WorkerId, Holder> holders_;
  std::size_t sets_that_keep_two_ = 0;
  // The receiver of each Send of early or spare copies.
  std::unordered_map<CommandId, WorkerId> early_sends_;
};

}  // namespace sluice::core
