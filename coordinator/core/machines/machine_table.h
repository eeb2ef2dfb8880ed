#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <ranges>
#include <string>
#include <unordered_map>

#include "coordinator/core/machines/machine.h"
#include "coordinator/core/view.h"

namespace sluice::core {

// The machines are counted afresh each time, so that no count can drift.
struct MachineTally {
  // The machines with a worker that stays and takes work.
  std::uint32_t running = 0;
  std::uint32_t pending = 0;
  // Those of the pending ones that the fleet has stopped waiting for.
  std::uint32_t slow = 0;
  std::uint32_t leaving = 0;
  std::uint32_t terminating = 0;
  // What counts toward `max`: every machine that may exist, except leavers.
  std::uint32_t charged = 0;

  [[nodiscard]] std::uint32_t capacity() const { return running + pending - slow; }
};

// An entry for every machine, and for the latest ones that are gone. The host is told to remember
// each change to a managed one.
class MachineTable {
 public:
  MachineTable(Context& context, const View& view) : context_(context), view_(view) {}

  // The new entry takes the id over from any entry that has it.
  Machine& open(MachineRecord record);
  // Opens an entry for a worker that has no machine id.
  Machine& open_by_name(const std::string& name);
  void erase(Machine& machine);
  void enter(Machine& machine, MachineState state);
  // Gives a launch the id of its machine, and returns the entry that stands for both from now on.
  Machine& identify(Machine& launch, const std::string& id);
  // Makes the machine with this id a managed one.
  Machine& adopt(const std::string& id, std::string origin);
  // The name that the entry goes by, if it does, has turned out to be a machine id.
  void take_name_as_id(Machine& machine);
  // The provider spells the machine's id like this, and must get it back so.
  void spell_as_provider(Machine& machine, const std::string& id);
  // Brings the state of a machine with workers in line with theirs.
  void follow_workers(Machine& machine);

  [[nodiscard]] std::string next_token();
  // The entry with this machine id in any case, or else the one that goes by exactly this name.
  [[nodiscard]] Machine* with_id(const std::string& id);
  // The entry of a worker that has no machine id. Its id is exactly this name.
  [[nodiscard]] Machine* with_name(const std::string& name);
  [[nodiscard]] Machine* with_token(const std::string& token);
  [[nodiscard]] Machine* with_number(std::uint64_t number);
  // Oldest first.
  [[nodiscard]] auto all() { return std::views::values(machines_); }
  [[nodiscard]] auto all() const { return std::views::values(machines_); }
  [[nodiscard]] std::size_t size() const { return machines_.size(); }

  [[nodiscard]] MachineTally tally() const;
  // Whether a launch has no id yet, so that any unknown machine may turn out to be its.
  [[nodiscard]] bool has_open_request() const;

  template <typename Test>
  [[nodiscard]] bool any_worker(const Machine& machine, Test test) const {
    for (const WorkerId worker : machine.workers) {
      if (test(view_.members.at(worker))) return true;
    }
    return false;
  }

 private:
  void remember(const Machine& machine);
  void add_to_index(Machine& machine);
  void remove_from_index(const Machine& machine);

  Context& context_;
  const View& view_;
  std::map<std::uint64_t, Machine> machines_;
  // An entry is in one of these two.
  std::unordered_map<std::string, Machine*> by_key_;
  std::unordered_map<std::string, Machine*> by_name_;
  std::unordered_map<std::string, Machine*> by_token_;
  std::deque<std::uint64_t> gone_;
  std::uint64_t last_number_ = 0;
  std::uint64_t tokens_issued_ = 0;
};

}  // namespace sluice::core
