#include "coordinator/core/objects/immovable.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/format.h>

namespace sluice::core {
namespace {

constexpr std::size_t kKeysNamed = 5;
constexpr std::size_t kCausesNamed = 10;

}  // namespace

bool ImmovableObjects::add(const ObjectInfo& object, const std::string& cause) {
  Entry& entry = by_key_[object.key];
  if (entry.object.version <= object.version) entry = {object, cause};
  return std::exchange(last_cause_, cause) != cause;
}

void ImmovableObjects::drop(const ObjectRef& object) {
  const auto it = by_key_.find(object.key);
  if (it != by_key_.end() && it->second.object.version == object.version) by_key_.erase(it);
}

bool ImmovableObjects::has(const ObjectInfo& object) const {
  const auto it = by_key_.find(object.key);
  return it != by_key_.end() && it->second.object.version == object.version;
}

std::vector<ObjectInfo> ImmovableObjects::objects() const {
  std::vector<ObjectInfo> all;
  all.reserve(by_key_.size());
  for (const auto& [key, entry] : by_key_) all.push_back(entry.object);
  return all;
}

std::string ImmovableObjects::describe() const {
  std::map<std::string_view, std::vector<std::string_view>> keys_by_cause;
  for (const auto& [key, entry] : by_key_) keys_by_cause[entry.cause].push_back(key);

  std::vector<std::string> parts;
  for (const auto& [cause, keys] : keys_by_cause) {
    if (parts.size() == kCausesNamed) {
      parts.emplace_back("and other causes");
      break;
    }
    const auto named = std::span(keys).first(std::min(keys.size(), kKeysNamed));
    const std::size_t more = keys.size() - named.size();
    parts.push_back(fmt::format("{}: {}{}", cause, fmt::join(named, ", "),
                                more > 0 ? fmt::format(" and {} more", more) : ""));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace sluice::core
