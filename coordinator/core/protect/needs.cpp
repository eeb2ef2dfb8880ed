// Under "no-notice", an object needs a spare copy if it is irreplaceable or dear to recompute.
//
// Under "short-notice", each spot machine must be able to send what has no spare copy within its
// shortest notice. Its most valuable objects are copied until that holds. Notices also come in
// waves, in which all spot machines share the links of those that are not spot. So the
// irreplaceable objects that have no copy there must fit the machine's share of those links too.
//
// Example: a machine holds 1,300 MB on a link of 100 MB/s, and its shortest notice is 6 s. That
// leaves 5.4 s for sending, and with a safety factor of 1.25, time for 432 MB. So 868 MB are
// copied. If four such machines have only one of 100 MB/s that stays, each has a share of 108 MB,
// and copies its other irreplaceable bytes there.

#include "coordinator/core/protect/needs.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "coordinator/core/drain/problem.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// An object gets a spare copy if recomputing it takes so many times as long as copying it. The gap
// between the two keeps a changing estimate from having it copied and dropped in turn.
constexpr double kRecomputeRatioToCopy = 20;
constexpr double kRecomputeRatioToKeep = 5;
// For the same reason, copies are dropped only while the machine stays within this share of its
// time.
constexpr double kShareOfTimeAfterDrops = 0.75;

// The waiting objects of one group, on the worker that has their primary copy.
struct Part {
  const Member* holder = nullptr;
  const Location* spare = nullptr;
  GroupId id = 0;
  const ObjectGroup* group = nullptr;
  bool keeps_two = false;
  double seconds = 0;

  [[nodiscard]] bool is_irreplaceable() const { return !group->recompute_seconds; }
  [[nodiscard]] bool is_only_on_spot() const {
    return holder->spot && (spare == nullptr || spare->spot);
  }
  [[nodiscard]] double objects() const { return static_cast<double>(group->records.size()); }
  [[nodiscard]] double bytes() const { return static_cast<double>(group->bytes); }
};

// The workers of one machine that stay, which share its link.
struct MachineData {
  std::vector<const Member*> workers;
  // The most valuable come first.
  std::vector<Part> parts;
  double seconds_allowed = plan::kForever;
  // What it would have to send at a notice, and the irreplaceable bytes that a wave would threaten.
  double seconds_needed = 0;
  double bytes_in_wave = 0;
};

class Finder {
 public:
  explicit Finder(const View& view)
      : view_(view),
        mode_(view.context.policy().protect),
        assumed_rate_(rate_to_assume(view.links)) {}

  Needs find() && {
    std::vector<MachineData> machines;
    for (const Member* member : view_.members.all()) {
      if (member->stays() && !member->spot) add_intake(*member);
      const std::vector<WorkerId> workers = view_.members.on_same_machine(*member);
      if (workers.front() == member->id) machines.push_back(read_machine(workers));
    }
    const double share = share_of_intake(machines);
    const auto is_in_wave = [](const MachineData& machine) {
      return machine.seconds_allowed < plan::kForever;
    };
    const double equal_share = intake_ / static_cast<double>(std::max<std::ptrdiff_t>(
                                             std::ranges::count_if(machines, is_in_wave), 1));
    for (const MachineData& machine : machines) {
      if (mode_ != Protect::short_notice) {
        for (const Part& part : machine.parts) decide_by_worth(part);
      } else {
        copy_excess(machine, share);
        drop_within_time(machine, equal_share);
      }
    }
    std::ranges::sort(needs_.wanted, std::greater{}, [](const WantedCopies& one) {
      return std::tuple(one.keeps_two, one.worth, one.purpose == SendPurpose::spare,
                        !one.is_against_wave, one.from->id, one.group, one.bytes);
    });
    return std::move(needs_);
  }

 private:
  void add_intake(const Member& member) {
    const double rate = rate_of(view_.links.at(member.id).in, assumed_rate_);
    intake_ += std::min({rate, disk_limit(member, false),
                         view_.context.policy().max_bandwidth.value_or(plan::kForever)});
  }

  MachineData read_machine(const std::vector<WorkerId>& workers) {
    MachineData machine;
    for (const WorkerId id : workers) {
      const Member& member = view_.members.at(id);
      // The Unparker returns parked objects to memory, and the parked copy is then the spare one.
      if (!member.stays() || member.parking) continue;
      machine.workers.push_back(&member);
      if (const auto notice = shortest_notice(member)) {
        machine.seconds_allowed =
            std::min(machine.seconds_allowed, seconds_to_send(*notice, view_.context.policy()));
      }
      if (mode_ == Protect::no_notice && !view_.copies.is_listed(id)) needs_.unlisted.push_back(id);
      read_worker(member, machine);
    }
    std::ranges::sort(machine.parts, std::greater{}, [](const Part& part) {
      return std::pair(part.group->worth(), part.group->records.front());
    });
    return machine;
  }

  void read_worker(const Member& member, MachineData& machine) {
    Exposure exposed = view_.copies.exposure(member);
    // Bytes that have not been listed may be irreplaceable.
    std::uint64_t unlisted_bytes = exposed.bytes;
    Unwanted unwanted;
    for (const CopySet* set : view_.copies.sets_on(member.id)) {
      const bool is_exposed = !set->has_copy_beyond(member);
      if (is_exposed) unlisted_bytes -= set->bytes;
      if (set->primary() != &member || (mode_ == Protect::off && !set->key.keeps_two)) continue;
      if (is_exposed && (set->immovable() || !set->in_flight.empty())) {
        Exposure omitted{member.id, set->bytes, set->objects};
        if (!set->immovable()) {
          for (const auto& [id, group] : set->waiting) omitted.bytes -= group.bytes;
          omitted.objects = set->in_flight.size();
          unwanted.in_flight += omitted.bytes;
        }
        exposed.bytes -= omitted.bytes;
        exposed.objects -= omitted.objects;
      }
      if (set->immovable()) continue;
      const Location* const spare = set->spare(view_.context.options());
      for (const auto& [id, group] : set->waiting) {
        const Part part{
            &member,
            spare,
            id,
            &group,
            set->key.keeps_two,
            seconds_for(view_, {member.id, group.bytes, group.records.size()}, assumed_rate_)};
        if (part.is_irreplaceable() && part.is_only_on_spot())
          machine.bytes_in_wave += part.bytes();
        if (!set->key.new_until) {
          machine.parts.push_back(part);
        } else if (is_exposed) {
          unwanted.recent += group.bytes;
        }
      }
    }
    machine.seconds_needed += seconds_for(view_, exposed, assumed_rate_);
    if (member.spot) machine.bytes_in_wave += static_cast<double>(unlisted_bytes);
    if (unwanted.in_flight + unwanted.recent > 0) needs_.unwanted[member.id] = unwanted;
  }

  // The rate that each machine can count on in a wave. One that needs less leaves the rest to
  // others.
  [[nodiscard]] double share_of_intake(const std::vector<MachineData>& machines) const {
    if (intake_ == 0) return plan::kForever;
    std::vector<double> demands;
    for (const MachineData& machine : machines) {
      if (machine.seconds_allowed == 0 || machine.bytes_in_wave == 0) continue;
      demands.push_back(machine.bytes_in_wave / machine.seconds_allowed);
    }
    std::ranges::sort(demands, std::greater{});
    // A path shows only its slower end, so the intake may be higher than is known. The smallest
    // sender may use what the safety factor keeps free, and so makes no other machine copy more.
    const double kept_free = intake_ * (view_.context.policy().safety_factor - 1);
    const double tolerated = demands.size() < 2 ? 0 : std::min(demands.back(), kept_free);
    for (double left = intake_ + tolerated; !demands.empty(); demands.pop_back()) {
      const double share = left / static_cast<double>(demands.size());
      if (demands.back() > share) return share;
      left -= demands.back();
    }
    return plan::kForever;
  }

  void decide_by_worth(const Part& part) {
    const double ratio = part.keeps_two ? plan::kForever
                                        : part.group->recompute_seconds.value_or(plan::kForever) /
                                              (part.seconds + 1e-9);
    if (part.spare == nullptr && ratio >= kRecomputeRatioToCopy) {
      want(part, part.objects(), false);
    } else if (part.spare == nullptr) {
      needs_.unwanted[part.holder->id].recomputable += part.group->bytes;
    } else if (ratio < kRecomputeRatioToKeep) {
      drop(part, part.group->bytes);
    } else if (part.is_irreplaceable() && part.is_only_on_spot() && intake_ > 0) {
      want(part, part.objects(), true);
    }
  }

  void copy_excess(const MachineData& machine, double share) {
    double seconds = machine.seconds_needed - machine.seconds_allowed;
    double wave_bytes =
        share < plan::kForever ? machine.bytes_in_wave - share * machine.seconds_allowed : 0;
    for (const Member* worker : machine.workers) {
      if (seconds <= 0 && needs_.unwanted.contains(worker->id))
        needs_.unwanted[worker->id].recent = 0;
      if ((seconds > 0 || wave_bytes > 0) && !view_.copies.is_listed(worker->id)) {
        needs_.unlisted.push_back(worker->id);
      }
    }
    // Returns how many of the part's objects make up `amount`, if all of them make up `whole`.
    const auto objects_for = [](const Part& part, double amount, double whole) {
      return amount <= 0 ? 0 : std::min(part.objects(), std::ceil(amount / whole * part.objects()));
    };
    for (const bool has_spare : {false, true}) {
      for (const Part& part : machine.parts) {
        if ((part.spare != nullptr) != has_spare) continue;
        const double needed = has_spare        ? 0
                              : part.keeps_two ? part.objects()
                                               : objects_for(part, seconds, part.seconds);
        want(part, needed, false);
        seconds -= part.seconds * needed / part.objects();
        if (!part.is_irreplaceable() || !part.is_only_on_spot()) continue;
        const double in_all = std::max(needed, objects_for(part, wave_bytes, part.bytes()));
        want(part, in_all - needed, true);
        wave_bytes -= part.bytes() * in_all / part.objects();
      }
    }
  }

  void drop_within_time(const MachineData& machine, double equal_share) {
    double seconds = machine.seconds_allowed * kShareOfTimeAfterDrops - machine.seconds_needed;
    double wave_bytes =
        intake_ > 0
            ? machine.seconds_allowed * kShareOfTimeAfterDrops * equal_share - machine.bytes_in_wave
            : plan::kForever;
    for (const Part& part : std::views::reverse(machine.parts)) {
      if (part.spare == nullptr || part.keeps_two) continue;
      double share = std::min(1.0, seconds / part.seconds);
      if (part.is_irreplaceable()) share = std::min(share, wave_bytes / part.bytes());
      if (!(share * part.objects() >= 1)) return;
      drop(part, static_cast<std::uint64_t>(part.bytes() * share));
      seconds -= part.seconds * share;
      if (part.is_irreplaceable()) wave_bytes -= part.bytes() * share;
    }
  }

  void want(const Part& part, double objects, bool is_against_wave) {
    const auto count = static_cast<std::uint64_t>(objects);
    if (count == 0) return;
    const auto object_bytes = static_cast<std::uint64_t>(std::ceil(part.bytes() / part.objects()));
    needs_.wanted.push_back(
        {.from = part.holder,
         .group = part.id,
         .objects = count,
         .object_bytes = object_bytes,
         .bytes = std::min(count * object_bytes, part.group->bytes),
         .worth = part.group->worth(),
         .keeps_two = part.keeps_two,
         .purpose = part.spare == nullptr ? SendPurpose::spare : SendPurpose::safer_spare,
         .is_against_wave = is_against_wave});
  }

  // A guess at the rate is no reason to drop a copy, and neither is a rate that drains are
  // lowering.
  void drop(const Part& part, std::uint64_t bytes) {
    const bool is_measured = view_.links.at(part.holder->id).sampled_at != kLongAgo;
    if ((is_measured || !part.holder->spot) && view_.drains.all().empty() &&
        part.spare->id != kOutsideFleet) {
      needs_.needless.push_back({part.holder->id, part.spare->id, bytes});
    }
  }

  const View& view_;
  Protect mode_;
  double assumed_rate_;
  // The bytes a second that the workers which are not spot can take together.
  double intake_ = 0;
  Needs needs_;
};

}  // namespace

Needs find_needs(const View& view) { return Finder(view).find(); }

std::optional<Duration> shortest_notice(const Member& member) {
  if (!member.grace) return {};
  if (!member.source_error.empty()) return Duration{};
  return std::min(*member.grace, member.shortest_notice.value_or(*member.grace));
}

// The default margin of a drain is at least 2 s, since a hold ends by it. A drain that starts at
// its notice needs only the time in which that notice is heard.
double seconds_to_send(Duration notice, const Policy& policy) {
  const Duration margin = policy.margin.value_or(std::clamp<Duration>(notice / 10, 500ms, 15s));
  return std::max(0.0, to_seconds(notice - margin) / policy.safety_factor);
}

double seconds_for(const View& view, const Exposure& exposure, double assumed_rate) {
  const Link& link = view.links.at(exposure.worker);
  const double rate = std::min(rate_of(link.out, assumed_rate),
                               view.context.policy().max_bandwidth.value_or(plan::kForever));
  return static_cast<double>(exposure.bytes) / rate +
         static_cast<double>(exposure.objects) * link.object_seconds;
}

}  // namespace sluice::core
