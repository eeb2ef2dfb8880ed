#include "coordinator/server/directory/writes.h"

#include <ranges>
#include <utility>

#include <fmt/core.h>

namespace sluice::server {
namespace {

// A worker has one open for each task that is storing a result.
constexpr std::size_t kMaxPutsPerWriter = 4096;

}  // namespace

const Write& Writes::begin(std::vector<Write::Item> items, std::vector<WorkerId> workers,
                           ConnectionId writer) {
  if (open_items_ + items.size() > kMaxPutsPerWriter) {
    std::size_t count = items.size();
    for (const Write* open : by_writer(writer)) count += open->items.size();
    if (count > kMaxPutsPerWriter) {
      throw Error(Errc::refused,
                  fmt::format("one connection may have at most {} puts open", kMaxPutsPerWriter));
    }
  }
  Write& write = writes_[next_version_] = {std::move(items), std::move(workers), writer};
  write.missing_items = write.items.size();
  for (Write::Item& item : write.items) {
    item.object.version = next_version_++;
    write.missing_bytes += item.object.size;
  }
  open_items_ += write.items.size();
  return write;
}

Write Writes::end(std::uint64_t version) {
  Write write = std::move(writes_.extract(version).mapped());
  open_items_ -= write.items.size();
  if (version >= indexed_below_) return write;
  for (Write::Item& item : write.items) {
    const auto [first, last] = by_key_.equal_range(item.object.key);
    by_key_.erase(std::find_if(first, last, [&](const auto& one) { return one.second == &item; }));
  }
  return write;
}

void Writes::overtake(const std::string& key, std::uint64_t version) {
  if (const std::uint64_t below = std::min(version, next_version_); below > indexed_below_) {
    const auto first = writes_.lower_bound(std::exchange(indexed_below_, below));
    for (auto& [issued, write] : std::ranges::subrange(first, writes_.lower_bound(below))) {
      for (Write::Item& item : write.items) by_key_.emplace(item.object.key, &item);
    }
  }
  if (by_key_.empty()) return;
  for (auto [next, last] = by_key_.equal_range(key); next != last; ++next) {
    if (next->second->object.version < version) next->second->overtaken = true;
  }
}

Write* Writes::find(std::uint64_t version) {
  const auto later = writes_.upper_bound(version);
  if (later == writes_.begin()) return nullptr;
  auto& [first_version, write] = *std::prev(later);
  return version - first_version < write.items.size() ? &write : nullptr;
}

Write* Writes::find(const ObjectInfo& object) {
  Write* const write = find(object.version);
  return write != nullptr && write->item(object.version).object.key == object.key ? write : nullptr;
}

std::vector<Write*> Writes::by_writer(ConnectionId writer) {
  return where([&](const Write& write) { return write.writer == writer; });
}

std::vector<Write*> Writes::to_worker(WorkerId worker) {
  return where([&](const Write& write) { return write.goes_to(worker); });
}

Writes::Promised Writes::promised(WorkerId worker) const {
  Promised sum;
  for (const auto& [version, write] : writes_) {
    if (!write.goes_to(worker) || write.state != Write::State::under_way) continue;
    sum.bytes += write.missing_bytes;
    ++sum.count;
  }
  return sum;
}

std::vector<Write*> Writes::where(const std::function<bool(const Write&)>& matches) {
  std::vector<Write*> found;
  for (auto& [version, write] : writes_) {
    if (matches(write)) found.push_back(&write);
  }
  return found;
}

}  // namespace sluice::server
