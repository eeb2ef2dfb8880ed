#include "tests/simulation/final_checks.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <vector>

namespace sluice::simulation {
namespace {

// This is longer than `boot_timeout`, and than the time for which a failed peer is avoided.
constexpr Duration kLongestTimeToRest = 200s;

bool contains(const auto& range, const auto& item) {
  return std::ranges::find(range, item) != range.end();
}

// What the coordinator says at one moment, beside what is true.
class Snapshot {
 public:
  Snapshot(Fleet& fleet, std::vector<ListedObject> listing)
      : fleet_(fleet),
        history_(fleet.world().history),
        status_(fleet.coordinator().core()->status()),
        listing_(std::move(listing)) {}

  // These must come true, and may take a while to.
  void require_rest() const {
    require_members();
    require_drains_ended();
    require_directory();
    require_machines();
    require_no_false_loss();
    for (const DrainReport& report : status_.drains) require_nothing_false(report);
    for (const auto& [version, object] : history_.objects()) {
      if (object.is_wanted && object.holders.empty()) require_loss_explained(object);
    }
  }

 private:
  [[nodiscard]] const WorkerStatus* member_named(const std::string& name) const {
    const auto it = std::ranges::find(status_.workers, name, &WorkerStatus::name);
    return it == status_.workers.end() ? nullptr : &*it;
  }

  void require_members() const {
    std::multiset<std::string> alive;
    for (const WorkerHistory& worker : history_.workers()) {
      if (!worker.ended_at) alive.insert(worker.name);
    }
    for (const WorkerStatus& member : status_.workers) {
      require(alive.erase(member.name) > 0, "{} has ended, and is still a member", member.name);
    }
    require(alive.empty(), "{} is alive, and no member", alive.empty() ? "" : *alive.begin());
  }

  // A drain may stay open only for want of room.
  void require_drains_ended() const {
    std::optional<std::uint64_t> most_room;
    for (const WorkerStatus& member : status_.workers) {
      if (member.state != WorkerState::running || member.parking) continue;
      most_room = std::max(most_room.value_or(0), member.memory - member.bytes);
    }
    for (const WorkerStatus& member : status_.workers) {
      const auto has_no_room = [&](const ListedObject& listed) {
        return contains(listed.workers, member.name) && listed.object.size > most_room;
      };
      require(member.state == WorkerState::running || std::ranges::any_of(listing_, has_no_room),
              "the drain of {} does not end: {}", member.name,
              fleet_.coordinator().core()->why(member.name).front());
    }
  }

  // A protected object is on two machines, unless none has room, and any other on one worker.
  void require_right_copies(const ListedObject& listed) const {
    const ObjectInfo& object = listed.object;
    std::vector<const WorkerStatus*> stayers;
    for (const WorkerStatus& member : status_.workers) {
      if (member.state != WorkerState::running || !contains(listed.workers, member.name)) continue;
      stayers.push_back(&member);
    }
    const bool is_protected = object.copies > 1 || status_.protection.mode != "off";
    require(stayers.size() <= 1 || (is_protected && stayers.size() == 2 &&
                                    stayers.front()->machine != stayers.back()->machine),
            "{} has a needless copy", object.key);
    if (!is_protected || stayers.size() != 1 || stayers.front()->parking) return;
    const auto has_ample_room = [&](const WorkerStatus& member) {
      return member.state == WorkerState::running && member.machine != stayers.front()->machine &&
             member.bytes + 2 * object.size < member.memory / 8 * 7;
    };
    require(std::ranges::none_of(status_.workers, has_ample_room), "{} has no spare copy",
            object.key);
  }

  // The directory has exactly the copies that exist, and none of them is needless.
  void require_directory() const {
    std::map<std::uint64_t, const ListedObject*> by_version;
    for (const ListedObject& listed : listing_) {
      by_version[listed.object.version] = &listed;
      const std::string& key = listed.object.key;
      const auto removal = history_.removals().find(key);
      require(removal == history_.removals().end() ||
                  history_.was_forgotten(removal->second.asked_at, removal->second.answered_at),
              "{} has come back after its removal", key);
      require_right_copies(listed);
    }
    for (const auto& [version, object] : history_.objects()) {
      std::multiset<std::string> holders;
      for (const WorkerHistory* holder : object.holders) holders.insert(holder->name);
      std::multiset<std::string> listed;
      if (by_version.contains(version)) {
        listed.insert(by_version[version]->workers.begin(), by_version[version]->workers.end());
      }
      require(listed == holders, "the directory is wrong about {} v{}", object.info.key,
              version % 1000);
    }
  }

  // The coordinator cannot know that a worker from outside the cloud is not on this machine, if it
  // has joined since the launch, or a crash has erased their order.
  [[nodiscard]] bool may_hold_unmatched_worker(const std::string& machine) const {
    const auto& instances = fleet_.cloud().instances;
    const TimePoint launched_at = history_.launches().at(instances.at(machine).token);
    return std::ranges::any_of(history_.workers(), [&](const WorkerHistory& worker) {
      return worker.process.is_alive() && !instances.contains(worker.process.machine()) &&
             (worker.joined_at >= launched_at ||
              history_.was_forgotten(launched_at, TimePoint::max()));
    });
  }

  // Each machine that is paid for may have a worker, and the fleet is at least at its target.
  void require_machines() const {
    std::uint32_t in_doubt = 0;
    for (const std::string& machine : fleet_.cloud().alive()) {
      if (std::ranges::count(status_.workers, machine, &WorkerStatus::machine) > 0) continue;
      require(may_hold_unmatched_worker(machine), "{} has leaked", machine);
      ++in_doubt;
    }
    require(
        status_.machines.running + in_doubt >= fleet_.coordinator().core()->target().value_or(0),
        "the fleet is below its target");
  }

  void require_nothing_false(const DrainReport& report) const {
    const auto is_leaver = [&](const WorkerHistory* worker) {
      return worker->name == report.worker;
    };
    // A leaver that has outlived its deadline reports what only leavers hold.
    const bool is_overdue = member_named(report.worker) != nullptr;
    const auto does_not_count = [&](const WorkerHistory* holder) {
      return is_leaver(holder) ||
             (is_overdue && member_named(holder->name)->state != WorkerState::running);
    };
    for (const std::string& key : report.lost_keys) {
      const auto is_lost = [&](const auto& entry) {
        const ObjectHistory& object = entry.second;
        return object.info.key == key &&
               std::ranges::any_of(std::views::keys(object.ever_held_by), is_leaver) &&
               std::ranges::all_of(object.holders, does_not_count);
      };
      require(std::ranges::any_of(history_.objects(), is_lost),
              "the report of {} calls {} lost, which it is not", report.worker, key);
    }
    for (const auto& [receiver, bytes] : report.sent_to) {
      std::uint64_t shared = 0;
      for (const auto& [version, object] : history_.objects()) {
        const auto held_by = std::views::keys(object.ever_held_by);
        const bool both = std::ranges::any_of(held_by, is_leaver) &&
                          std::ranges::count(held_by, receiver, &WorkerHistory::name) > 0;
        shared += both ? object.info.size : 0;
      }
      require(bytes <= shared, "the report of {} has more sent to {} than arrived", report.worker,
              receiver);
    }
  }

  void require_no_false_loss() const {
    for (const Loss& loss : fleet_.coordinator().core()->losses()) {
      for (const std::string& key : loss.lost_keys) {
        const auto has_key = [&](const ListedObject& listed) { return listed.object.key == key; };
        require(std::ranges::none_of(listing_, has_key), "{} is stored, and counts as lost", key);
      }
    }
  }

  // An object is lost only by accident, and if that struck a leaver, its report says so.
  void require_loss_explained(const ObjectHistory& object) const {
    const std::string& key = object.info.key;
    require(!object.killed_holders.empty(), "{} is lost, and no holder of it was killed", key);
    const TimePoint made_at = std::ranges::min(std::views::values(object.ever_held_by));
    // A put that has failed may take effect late. A coordinator that was not running when the
    // object went can only count it.
    const auto has_key = [&](const ListedObject& listed) { return listed.object.key == key; };
    require(fleet_.coordinator().core()->is_lost(key) || std::ranges::any_of(listing_, has_key) ||
                history_.was_forgotten(made_at, TimePoint::max()),
            "{} is lost, and in no loss", key);
    if (object.ever_held_by.size() > 1 || history_.was_forgotten(made_at, object.acknowledged_at))
      return;
    const WorkerHistory& holder = *object.killed_holders.front();
    const double ended_at =
        fleet_.options().core.unix_epoch + to_seconds(holder.ended_at->time_since_epoch());
    const auto report = std::ranges::find_if(status_.drains, [&](const DrainReport& one) {
      return one.worker == holder.name && one.id == holder.drain && one.noticed_at <= ended_at;
    });
    if (report == status_.drains.end() || report->outcome == DrainOutcome::cancelled) return;
    const bool counts_unlisted = report->lost_because.find("listed") != std::string::npos;
    require(contains(report->lost_keys, key) || counts_unlisted,
            "the report of {} does not name {}, which is lost", holder.name, key);
  }

  Fleet& fleet_;
  const History& history_;
  Status status_;
  std::vector<ListedObject> listing_;
};

}  // namespace

void check_the_end(Fleet& fleet) {
  Environment& environment = fleet.world().environment;
  const TimePoint give_up_at = environment.now() + kLongestTimeToRest;
  std::optional<std::string> unrest = "the coordinator does not answer";
  const auto review = [&](std::vector<ListedObject> listing) {
    try {
      Snapshot(fleet, std::move(listing)).require_rest();
      unrest.reset();
    } catch (const Violation& violation) {
      unrest = violation.what();
    }
  };
  for (Duration pause = 2s; unrest; pause *= 2) {
    require(environment.now() < give_up_at, "{}", *unrest);
    fleet.client().list(review);
    environment.run_until(environment.now() + pause);
  }
}

}  // namespace sluice::simulation
