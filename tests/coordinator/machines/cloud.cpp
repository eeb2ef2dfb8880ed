#include "tests/coordinator/machines/cloud.h"

namespace sluice::core {

Launched Cloud::launch(const Launch& command) {
  ++launch_calls;
  if (clock_.now() < launched_at_ + launch_gap || chance(faults.launch_is_throttled)) {
    return {.token = command.token, .error = "request limit exceeded", .is_throttled = true};
  }
  launched_at_ = clock_.now();
  if (chance(faults.launch_fails)) return {command.token, "", "internal error"};
  if (id_by_token_.contains(command.token)) return {command.token, id_by_token_[command.token]};
  if (const auto left = supply.find(command.pool); left != supply.end()) {
    if (left->second == 0) return {command.token};
    --left->second;
  }

  const std::string id = id_prefix + std::to_string(id_by_token_.size() + 1);
  id_by_token_[command.token] = id;
  if (chance(faults.launch_lies)) return {command.token, id};
  instances[id] = {command.token, command.pool, clock_.now()};
  if (!chance(faults.never_boots)) on_born(id);
  if (chance(faults.launch_answer_is_lost)) return {command.token, "", "timed out"};
  return {command.token, id};
}

Terminated Cloud::terminate(const Terminate& command) {
  const auto it = instances.find(command.machine);
  if (it == instances.end()) return {command.machine, "no such machine"};
  ++it->second.terminate_calls;
  if (it->second.cursed || chance(faults.terminate_fails))
    return {command.machine, "lookup failed"};
  if (!chance(faults.terminate_lies)) destroy(command.machine);
  return {command.machine};
}

MachinesListed Cloud::list(const ListMachines& command) {
  if (chance(faults.list_fails)) return {command.id, {}, "throttled"};
  MachinesListed listing{command.id};
  const TimePoint moment = clock_.now() - up_to(faults.staleness);
  for (const auto& [id, instance] : instances) {
    if (instance.born_at <= moment && moment < instance.died_at.value_or(TimePoint::max())) {
      listing.machines.push_back({id, lists_tokens ? instance.token : ""});
    }
  }
  return listing;
}

void Cloud::destroy(const std::string& id) {
  Instance& instance = instances.at(id);
  if (instance.died_at) return;
  instance.died_at = clock_.now();
  on_died(id);
}

std::vector<std::string> Cloud::alive() const {
  std::vector<std::string> ids;
  for (const auto& [id, instance] : instances) {
    if (!instance.died_at) ids.push_back(id);
  }
  return ids;
}

bool Cloud::chance(double probability) {
  return static_cast<double>(random_() >> 11U) * 0x1p-53 < probability;
}

Duration Cloud::up_to(Duration longest) {
  return Duration(random_() % static_cast<std::uint64_t>(longest.count() + 1));
}

}  // namespace sluice::core
