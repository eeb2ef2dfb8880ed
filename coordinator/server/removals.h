#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "coordinator/server/directory/copies.h"

namespace sluice::server {

// Answers Remove and RemoveMany. A removal is answered only when no crash of a single process can
// bring the key back, and when a new fleet would not find it in the bucket.
class Removals {
 public:
  Removals(Context& context, Sessions& sessions, Directory& directory, Tombstones& tombstones,
           Writes& writes, Copies& copies, PersistentState& state, BucketRelay& bucket)
      : context_(context),
        sessions_(sessions),
        directory_(directory),
        tombstones_(tombstones),
        writes_(writes),
        copies_(copies),
        state_(state),
        bucket_(bucket) {}

  void remove(Caller caller, const control::Remove& request);
  void remove(Caller caller, const control::RemoveMany& request);
  // Removes the versions that are lost, and leaves any put that is under way alone.
  void forget_losses(Caller caller);

 private:
  // What must confirm the removals before they are answered.
  struct Waits {
    bool journal = false;
    bool bucket = false;
    std::set<WorkerId> disks;
  };

  // Returns whether the key existed, or was lost.
  bool remove_key(const std::string& key, Waits& waits);
  void add_waits(const std::vector<WorkerId>& holders, Waits& waits) const;
  // A failure of one of the waits replaces the answer.
  void answer_after(const Waits& waits, Caller caller, std::span<const std::string> keys,
                    control::Message answer);

  Context& context_;
  Sessions& sessions_;
  Directory& directory_;
  Tombstones& tombstones_;
  Writes& writes_;
  Copies& copies_;
  PersistentState& state_;
  BucketRelay& bucket_;
};

}  // namespace sluice::server
