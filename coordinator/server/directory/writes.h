#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/vocabulary.h"
#include "coordinator/server/events.h"

namespace sluice::server {

// A put, from the issue of its version until its writer has heard how it ended.
struct Write {
  enum class State { under_way, stored, failed };

  ObjectInfo object;
  // One for each copy.
  std::vector<WorkerId> workers;
  ConnectionId writer = 0;
  // Those of them that have reported it. It shows only once all have.
  std::set<WorkerId> stored_on;
  State state = State::under_way;
  // Its key has been removed or given a higher version since it began, so it must never show.
  bool overtaken = false;
  // The bucket has yet to confirm that the version which it replaces cannot come back.
  bool awaits_bucket = false;
  // The EndPut that waits for the worker's report.
  std::optional<control::RequestId> waiting;

  [[nodiscard]] bool goes_to(WorkerId worker) const {
    return std::ranges::count(workers, worker) > 0;
  }
};

// The puts that are open. They are few, about one for each client or task, so they are searched.
class Writes {
 public:
  struct Promised {
    std::uint64_t bytes = 0;
    std::uint32_t count = 0;
  };

  // More than a coordinator can be expected to issue.
  static constexpr std::uint64_t kVersionsPerEpoch = std::uint64_t{1} << 32U;

  // Versions count up from `first_version`.
  explicit Writes(std::uint64_t first_version)
      : first_version_(first_version), next_version_(first_version) {}

  [[nodiscard]] std::uint64_t first_version() const { return first_version_; }
  [[nodiscard]] std::uint64_t next_version() const { return next_version_; }
  // Keeps new versions above one from an earlier coordinator, whose clock may have been ahead.
  void witness(std::uint64_t version) {
    if (version >= next_version_) next_version_ = version + kVersionsPerEpoch;
  }

  // Issues the object's version. Throws Errc::refused if the writer has too many puts open.
  const Write& begin(ObjectInfo object, std::vector<WorkerId> workers, ConnectionId writer);
  Write end(std::uint64_t version) { return std::move(writes_.extract(version).mapped()); }

  // Marks the open puts of the key that began before `version` was issued; by default, all.
  void overtake(const std::string& key, std::uint64_t version = UINT64_MAX);

  [[nodiscard]] Write* find(std::uint64_t version);
  [[nodiscard]] std::vector<Write*> by_writer(ConnectionId writer);
  [[nodiscard]] std::vector<Write*> to_worker(WorkerId worker);
  // What the puts under way will add to the worker.
  [[nodiscard]] Promised promised(WorkerId worker) const;

 private:
  std::vector<Write*> where(const std::function<bool(const Write&)>& matches);

  std::uint64_t first_version_;
  std::uint64_t next_version_;
  std::map<std::uint64_t, Write> writes_;
};

}  // namespace sluice::server
