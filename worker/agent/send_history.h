#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::worker {

// Where the coordinator has had a leaver send its objects, in 8 bytes for each. It keeps only
// hashes, so it may name a wrong peer, or none. A solo drain then merely sends that payload again.
class SendHistory {
 public:
  using Peers = std::unordered_map<ObjectRef, Endpoint>;

  // Without a peer, the objects have not arrived where they were last sent.
  void add(const std::vector<ObjectRef>& objects, const std::optional<Endpoint>& peer);

  // Updates `peers` for those of `objects` that the history has, and empties the history.
  void move_into(Peers& peers, const std::vector<ObjectInfo>& objects);

 private:
  struct Entry {
    std::uint32_t hash = 0;
    std::uint32_t peer = 0;  // an index into `peers_`
  };

  std::vector<std::optional<Endpoint>> peers_;
  std::deque<Entry> entries_;  // the oldest first
};

}  // namespace sluice::worker
