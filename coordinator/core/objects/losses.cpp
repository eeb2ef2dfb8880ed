#include "coordinator/core/objects/losses.h"

#include <algorithm>

#include "base/format.h"

namespace sluice::core {
namespace {

constexpr std::size_t kLossesKept = 1000;

}  // namespace

void Losses::vanish(const Member& member) {
  const bool is_listed = copies_.is_listed(member.id);
  Loss loss{member.name, context_.unix_time(context_.now())};
  if (!is_listed) {
    loss.lost_bytes = member.bytes;
    loss.lost_objects = member.objects;
  }
  std::uint64_t copied_bytes = 0;
  for (const CopySet* set : copies_.sets_on(member.id)) {
    if (set->is_early_on(member) || set->spare(context_.options()) != nullptr) {
      copied_bytes += set->bytes;
    }
    if (set->holders.size() > 1 && !set->immovable()) {
      if (is_listed) continue;
      loss.lost_bytes -= std::min(loss.lost_bytes, set->bytes);
      loss.lost_objects -= std::min(loss.lost_objects, set->objects);
    } else if (is_listed) {
      loss.lost_bytes += set->bytes;
      loss.lost_objects += set->objects;
      for (ObjectInfo& object : copies_.objects_of(*set, kKeysInStatus - loss.lost_keys.size())) {
        loss.lost_keys.push_back(std::move(object.key));
      }
    }
  }
  vanished_bytes_ += member.bytes - std::min(member.bytes, copied_bytes);
  context_.note(
      loss.lost_objects > 0 ? LogLevel::warning : LogLevel::info, {"vanished", member.name},
      fmt::format("{} is gone without notice; it held {} in {}{}", member.name,
                  format_size(member.bytes), count_of(member.objects, "object"),
                  member.objects > 0 && loss.lost_objects == 0 ? ", and none is lost" : ""));

  if (records_.size() >= kLossesKept) {
    std::erase_if(records_, [](const Record& one) { return one.loss.lost_objects == 0; });
  }
  if (records_.size() >= kLossesKept) records_.pop_front();
  records_.push_back({member.id, std::move(loss)});
}

void Losses::on(const ObjectsLost& event) {
  const auto it = std::ranges::find(records_, event.worker, &Record::worker);
  if (it == records_.end()) return;
  Loss& loss = it->loss;
  loss = {loss.worker, loss.at, event.bytes, event.objects, event.keys};
  loss.lost_keys.resize(std::min(loss.lost_keys.size(), kKeysInStatus));
}

void Losses::withdraw(WorkerId worker) {
  std::erase_if(records_, [&](const Record& one) { return one.worker == worker; });
}

std::vector<Loss> Losses::list() const {
  std::vector<Loss> losses;
  for (const Record& record : records_) {
    if (record.loss.lost_objects > 0) losses.push_back(record.loss);
  }
  return losses;
}

}  // namespace sluice::core
