#include "worker/agent/standing_notices.h"

#include <algorithm>

namespace sluice::worker {

void StandingNotices::hear(const Notice& notice, TimePoint now) { add(heard_, notice, now); }

void StandingNotices::withdraw(const std::string& source) {
  for (Table* table : {&heard_, &learnt_}) {
    std::erase_if(*table, [&](const auto& entry) { return entry.first.first == source; });
  }
}

void StandingNotices::learn(const std::vector<Notice>& notices, TimePoint now) {
  learnt_.clear();
  for (const Notice& notice : notices) add(learnt_, notice, now);
}

std::optional<TimePoint> StandingNotices::deadline() const {
  std::optional<TimePoint> earliest;
  for (const Table* table : {&heard_, &learnt_}) {
    for (const auto& [name, standing] : *table) {
      if (standing.deadline && (!earliest || standing.deadline < earliest)) {
        earliest = standing.deadline;
      }
    }
  }
  return earliest;
}

std::vector<Notice> StandingNotices::list(TimePoint now) const {
  std::vector<Notice> notices;
  for (const Table* table : {&heard_, &learnt_}) {
    for (const auto& [name, standing] : *table) {
      Notice& notice = notices.emplace_back(Notice{name.first, {}, standing.whole_machine});
      if (standing.deadline) notice.time_left = std::max(*standing.deadline - now, Duration{});
    }
  }
  return notices;
}

void StandingNotices::add(Table& table, const Notice& notice, TimePoint now) {
  Standing& standing = table[{notice.source, notice.time_left.has_value()}];
  standing.whole_machine |= notice.whole_machine;
  if (!notice.time_left) return;
  standing.deadline =
      std::min(now + *notice.time_left, standing.deadline.value_or(TimePoint::max()));
}

}  // namespace sluice::worker
