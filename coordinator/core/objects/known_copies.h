#pragma once

#include <cstdint>
#include <map>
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
};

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

// Where the copies are of the objects that matter: those on listed workers, and with
// Options::single_copy, those that have several. It forgets every other object.
class KnownCopies {
 public:
  // An object that is no longer in its Send, because its holders have changed.
  struct LeftSend {
    CommandId send = 0;
    std::uint64_t size = 0;
    // That version has been removed or replaced.
    bool outdated = false;
  };

  // What a report has changed.
  struct Changes {
    std::size_t objects = 0;
    std::vector<LeftSend> left_sends;
    // The members that held those objects, or hold them now.
    std::set<WorkerId> holders;
    bool has_surplus = false;
  };

  struct Batch {
    CommandId send = 0;
    WorkerId from = 0;
    WorkerId to = 0;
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
  void stop_listing(WorkerId worker);
  [[nodiscard]] Changes on(const CopiesReported& event);
  // The worker is gone, with none of its objects in flight.
  void forget(WorkerId worker);

  // The sets of which the worker is a holder, in the order in which they were made.
  [[nodiscard]] const std::vector<CopySet*>& sets_on(WorkerId worker) const;
  [[nodiscard]] UnsafeObjects unsafe_on(WorkerId worker) const;
  [[nodiscard]] Balance balance(const Location& leaver, bool gone) const;
  [[nodiscard]] std::vector<ObjectInfo> objects_of(const CopySet& set,
                                                   std::size_t limit = SIZE_MAX) const;

  // Puts objects of one group in flight, and adds them to `batch`. Returns whether any fitted.
  bool take(GroupId group, BatchLimits limits, Batch& batch);
  // The objects that the Send still has wait again.
  void put_back(WorkerId sender, CommandId send);

 private:
  struct Holder {
    std::vector<CopySet*> sets;
    bool listed = false;
    // What it had saved of objects that it no longer holds, by the name of the receiver.
    std::map<std::string, std::uint64_t> saved_and_removed;
  };

  [[nodiscard]] CopySet& set_for(CopySet::Key key);
  [[nodiscard]] CopySet& successor(const CopySet* from, CopySet::Key key);
  [[nodiscard]] bool matters(const CopySet::Key& key) const;
  [[nodiscard]] const Location* saved_at(const CopySet& set, const Location& leaver) const;
  void move(RecordId id, CopySet& to, CommandId send);
  void credit_senders(const ObjectRecord& record, const std::vector<WorkerId>& next_holders);
  void erase(CopySet& set);

  Context& context_;
  const Members& members_;
  const Location outside_{.id = kOutsideFleet, .name = "other workers"};
  ObjectIndex index_;
  std::map<CopySet::Key, CopySet> sets_;
  std::unordered_map<WorkerId, Holder> holders_;
};

}  // namespace sluice::core
