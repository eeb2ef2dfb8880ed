#include "base/notices.h"

#include <algorithm>

namespace sluice {

void Notices::add(const Notice& notice, TimePoint now, Duration heard_ago) {
  Standing& standing =
      by_source_.try_emplace(notice.source, Standing{now - heard_ago}).first->second;
  standing.whole_machine |= notice.whole_machine;
  if (!notice.time_left) {
    standing.start_at_once = true;
    return;
  }
  const TimePoint deadline = now + std::clamp(*notice.time_left, Duration{}, kLongestDuration);
  standing.firm &= notice.firm;
  standing.deadline = std::min(deadline, standing.deadline.value_or(deadline));
}

bool Notices::covers_machine() const {
  return std::ranges::any_of(by_source_, [](const auto& one) { return one.second.whole_machine; });
}

bool Notices::covers_machine(const std::string& source) const {
  const auto it = by_source_.find(source);
  return it != by_source_.end() && it->second.whole_machine;
}

std::vector<std::string> Notices::sources() const {
  std::vector<std::string> names;
  names.reserve(by_source_.size());
  for (const auto& [source, standing] : by_source_) names.push_back(source);
  return names;
}

std::vector<Notice> Notices::list(TimePoint now) const {
  std::vector<Notice> notices;
  for (const auto& [source, standing] : by_source_) {
    if (standing.start_at_once) notices.push_back({source, {}, standing.whole_machine});
    if (!standing.deadline) continue;
    notices.push_back({source, std::max(*standing.deadline - now, Duration{}),
                       standing.whole_machine, standing.firm});
  }
  return notices;
}

const Notices::Standing* Notices::earliest() const {
  const Standing* found = nullptr;
  for (const auto& [source, standing] : by_source_) {
    if (standing.deadline && (found == nullptr || standing.deadline < found->deadline)) {
      found = &standing;
    }
  }
  return found;
}

std::optional<TimePoint> Notices::deadline() const {
  const Standing* standing = earliest();
  return standing == nullptr ? std::nullopt : standing->deadline;
}

const std::string& Notices::earliest_source() const {
  const auto deadline_of = [](const auto& one) {
    return one.second.deadline.value_or(TimePoint::max());
  };
  return std::ranges::min_element(by_source_, {}, deadline_of)->first;
}

Duration Notices::length() const {
  const Standing* standing = earliest();
  return standing == nullptr ? Duration{} : *standing->deadline - standing->heard_at;
}

bool Notices::is_firm() const {
  return deadline() &&
         std::ranges::all_of(by_source_, [](const auto& one) { return one.second.firm; });
}

bool Notices::start_at_once() const {
  return std::ranges::any_of(by_source_,
                             [](const auto& entry) { return entry.second.start_at_once; });
}

}  // namespace sluice
