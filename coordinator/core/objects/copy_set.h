#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/core.h"
#include "coordinator/core/members/location.h"
#include "coordinator/core/objects/object_index.h"

namespace sluice::core {

using GroupId = std::int32_t;

// Objects of about the same size and worth. Plans are made for groups, so that their cost does not
// grow with the number of objects.
struct ObjectGroup {
  std::vector<RecordId> records;
  std::uint64_t bytes = 0;
  // No object in the group is smaller.
  std::uint64_t smallest = UINT64_MAX;
  // The sum for all its objects. Empty if they are irreplaceable.
  std::optional<double> recompute_seconds;

  // As in base/triage.h.
  [[nodiscard]] double worth() const;
};

// The objects that have the same holders. What is safe, who sends it, and what is lost or surplus
// are derived here and nowhere else, from the present state of those holders. A notice or a broken
// connection therefore changes no object's record.
struct CopySet {
  struct Key {
    // Until then the objects are too new for a spare copy, since many results are short-lived.
    std::optional<TimePoint> new_until;
    // Each list is sorted.
    std::vector<WorkerId> holders;
    // The holders that were the sender when another copy appeared.
    std::vector<WorkerId> sent_by;
    // The holders whose copies are early or spare ones. There is always another holder. A spare
    // copy is simply an early one once that other holder is leaving.
    std::vector<WorkerId> early;
    std::string immovable_because;
    Immovability immovability = Immovability::lasting;
    // Their writer has asked for two copies, whatever the policy.
    bool keeps_two = false;

    auto operator<=>(const Key&) const = default;
  };

  Key key;
  std::vector<const Location*> holders;

  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  // Each record is in one of these.
  std::map<GroupId, ObjectGroup> waiting;
  std::vector<RecordId> in_flight;

  [[nodiscard]] bool immovable() const { return !key.immovable_because.empty(); }
  [[nodiscard]] bool is_safe() const;
  [[nodiscard]] bool is_early_on(const Location& holder) const;
  // The leaver whose objects are safe only through their early copies. Null if there is none.
  [[nodiscard]] const Location* copier() const;
  // That leaver, if all the early copies are on older workers, so that it may move the objects to a
  // new one.
  [[nodiscard]] const Location* mover() const;
  // The holder that is to send the objects: a leaver while they are unsafe, or a parking worker
  // while they are safe only there. Null if they need no sending, or nobody can send them.
  [[nodiscard]] const Location* sender() const;
  // Whether the leaver's report counts them as unsaved: while it lives, or once it is `gone`.
  [[nodiscard]] bool is_unsaved_on(const Location& leaver, bool gone) const;
  // The best holder other than this one, or null.
  [[nodiscard]] const Location* best_holder_but(const Location* excluded) const;
  // The best holder, if it is a member that stays.
  [[nodiscard]] const Location* primary() const;
  // Whether a holder on another machine than this one stays.
  [[nodiscard]] bool has_copy_beyond(const Location& machine) const;
  // The holder whose copy is kept beside the primary one, on another machine. Null if there is
  // none, or if nothing asks for one.
  [[nodiscard]] const Location* spare(const Options& options) const;
  // Whether the holder has the spare copy, and may give it up for a write or a drain.
  [[nodiscard]] bool gives_way_on(const Location& holder, const Options& options) const;
  // The holders whose copies are needless beside the primary and the spare one.
  [[nodiscard]] std::vector<const Location*> surplus(const Options& options) const;

  void attach(ObjectIndex& index, RecordId id);
  void detach(ObjectIndex& index, RecordId id);
  [[nodiscard]] std::vector<RecordId> records(std::size_t limit = SIZE_MAX) const;

 private:
  // Whether the core, and not the engine, decides when the holder's second copy goes.
  [[nodiscard]] bool may_drop(const Location& holder, const Options& options) const;
};

}  // namespace sluice::core
