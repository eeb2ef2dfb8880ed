#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::worker {

// Why a worker must leave, kept so that it can leave alone, or tell the next coordinator.
class StandingNotices {
 public:
  // From one of the worker's own sources.
  void hear(const Notice& notice, TimePoint now);
  void withdraw(const std::string& source);
  // Those that the coordinator has for this worker, such as an operator's. Replaces earlier ones.
  void learn(const std::vector<Notice>& notices, TimePoint now);

  [[nodiscard]] bool empty() const { return heard_.empty() && learnt_.empty(); }
  [[nodiscard]] std::optional<TimePoint> deadline() const;
  [[nodiscard]] std::vector<Notice> list(TimePoint now) const;

 private:
  struct Standing {
    std::optional<TimePoint> deadline;
    bool whole_machine = false;
  };
  // By their source, and whether they have a deadline: a source may give both kinds.
  using Table = std::map<std::pair<std::string, bool>, Standing>;

  static void add(Table& table, const Notice& notice, TimePoint now);

  Table heard_;
  Table learnt_;
};

}  // namespace sluice::worker
