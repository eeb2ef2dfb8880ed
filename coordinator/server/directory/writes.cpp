#include "coordinator/server/directory/writes.h"

#include <utility>

#include <fmt/core.h>

namespace sluice::server {
namespace {

// A worker has one open for each task that is storing a result.
constexpr std::size_t kMaxPutsPerWriter = 4096;

}  // namespace

const Write& Writes::begin(ObjectInfo object, WorkerId worker, ConnectionId writer) {
  if (writes_.size() >= kMaxPutsPerWriter && by_writer(writer).size() >= kMaxPutsPerWriter) {
    throw Error(Errc::refused,
                fmt::format("one connection may have at most {} puts open", kMaxPutsPerWriter));
  }
  const std::uint64_t version = next_version_++;
  object.version = version;
  return writes_[version] = {std::move(object), worker, writer};
}

void Writes::overtake(const std::string& key, std::uint64_t version) {
  for (auto& [issued, write] : writes_) {
    if (issued < version && write.object.key == key) write.overtaken = true;
  }
}

Write* Writes::find(std::uint64_t version) {
  const auto found = writes_.find(version);
  return found == writes_.end() ? nullptr : &found->second;
}

std::vector<Write*> Writes::by_writer(ConnectionId writer) { return where(&Write::writer, writer); }

std::vector<Write*> Writes::to_worker(WorkerId worker) { return where(&Write::worker, worker); }

Writes::Promised Writes::promised(WorkerId worker) const {
  Promised sum;
  for (const auto& [version, write] : writes_) {
    if (write.worker != worker || write.state != Write::State::under_way) continue;
    sum.bytes += write.object.size;
    ++sum.count;
  }
  return sum;
}

std::vector<Write*> Writes::where(std::uint64_t Write::* field, std::uint64_t value) {
  std::vector<Write*> matches;
  for (auto& [version, write] : writes_) {
    if (write.*field == value) matches.push_back(&write);
  }
  return matches;
}

}  // namespace sluice::server
