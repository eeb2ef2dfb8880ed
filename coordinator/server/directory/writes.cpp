#include "coordinator/server/directory/writes.h"

#include <utility>

#include <fmt/core.h>

namespace sluice::server {
namespace {

// A worker has one open for each task that is storing a result.
constexpr std::size_t kMaxPutsPerWriter = 4096;

}  // namespace

const Write& Writes::begin(ObjectInfo object, std::vector<WorkerId> workers, ConnectionId writer) {
  if (writes_.size() >= kMaxPutsPerWriter && by_writer(writer).size() >= kMaxPutsPerWriter) {
    throw Error(Errc::refused,
                fmt::format("one connection may have at most {} puts open", kMaxPutsPerWriter));
  }
  const std::uint64_t version = next_version_++;
  object.version = version;
  return writes_[version] = {std::move(object), std::move(workers), writer};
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
    sum.bytes += write.object.size;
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
