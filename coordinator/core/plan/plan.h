#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "base/vocabulary.h"

// One plan for the whole fleet: what goes where, when each leaver must start, and who sends now.
// It is a function of the present state alone, and is made again whenever that changes.
// Times are seconds from now, and rates are bytes a second.
namespace sluice::core::plan {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

// A sender that has started has first claim on the scarce room that it can fill in this time.
inline constexpr double kImminentSeconds = 2;

// Similar objects on one sender.
struct Group {
  // Empty for bytes that are expected, but not listed yet.
  std::optional<std::int32_t> group;
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  std::uint64_t smallest = 0;
  // The recompute time of the whole group. Empty if its objects are irreplaceable.
  std::optional<double> recompute_seconds;
};

// An earlier kind gets link and room before a later one.
enum class Need {
  forced,     // it dies at its deadline
  overdue,    // it has outlived its deadline, and may die at any moment
  voluntary,  // it can wait
  optional,   // its objects are safe, and move only to newer workers, if that fits before its
              // deadline
};

struct Sender {
  WorkerId id = 0;
  Need need = Need::forced;
  bool started = false;
  // Whether it may use the destinations of last resort before its latest safe moment.
  bool uses_last_resort = false;
  // It may die at any moment, so its objects go to as many receivers as its link can keep busy.
  bool hurries = false;
  // As an optional sender, it uses only the receivers that are younger than this.
  double age = 0;
  double time_left = kForever;
  double margin = 0;
  double rate = 0;
  // The link may be faster than `rate`, and is to be offered more to find out.
  bool may_be_faster = false;
  double object_seconds = 0;
  double latency = 0;
  std::uint64_t bytes_in_flight = 0;
  std::uint64_t objects_in_flight = 0;
  // What it will move as an optional sender, once the groups are safe.
  std::uint64_t optional_bytes = 0;
  // The index of its replacement among the receivers.
  std::optional<std::size_t> replacement;
  std::vector<Group> groups;
  // The sender must not use the receivers in `backing_off` for now. It may try those in
  // `distrusted`, but legs to them never count as in time.
  std::vector<WorkerId> backing_off;
  std::vector<WorkerId> distrusted;

  [[nodiscard]] double seconds_for(std::uint64_t bytes, std::uint64_t objects) const {
    return static_cast<double>(bytes) / rate + static_cast<double>(objects) * object_seconds;
  }
  [[nodiscard]] std::uint64_t bytes() const;
  // The time that its own link needs for everything, whether or not that has room yet.
  [[nodiscard]] double own_seconds() const;
};

// In order of preference.
enum class Tier { fresh, staying, at_risk, parking, relay };

struct Receiver {
  WorkerId id = 0;
  Tier tier = Tier::staying;
  std::uint64_t memory = 0;
  // Room on its disk, which is used only once no memory will do.
  std::uint64_t spill = 0;
  // What is held and in flight. Receivers are levelled by this, since other things take room too.
  std::uint64_t load = 0;
  std::uint64_t room = 0;
  // Early copies are left out, since they give way.
  std::uint64_t bytes_in_flight = 0;
  double rate = 0;
  bool may_be_faster = false;
  // Sends of an earlier plan that has claimed its link are still in flight.
  bool link_is_claimed = false;
  // For a relay, its own index among the senders.
  std::size_t as_sender = 0;
  // How long ago it joined.
  double age = kForever;
  // For a replacement, the part of `load` that is early copies, which are likely to move on.
  std::uint64_t early_bytes = 0;
  // It takes every sender at once. `rate` is still what holds are timed by, because a store may be
  // slower than its senders together, and only what it has proved is safe to count on.
  bool is_bucket = false;
};

struct Problem {
  std::vector<Sender> senders;
  std::vector<Receiver> receivers;
  double safety_factor = 1;
  // When a replacement is due, if one is expected.
  std::optional<double> replacement_in;
  // Whether the leavers that wait must use the receivers' spill disks.
  bool spills = false;
};

// The part of a group that goes to one receiver.
struct Leg {
  std::size_t group = 0;
  std::size_t receiver = 0;
  std::uint64_t bytes = 0;
  // Whether the leg should arrive by the deadline. If not, it has a lower priority on the links,
  // and no room is reserved for it.
  bool in_time = true;
};

// A path to use now, with its legs in the order to send them.
struct Path {
  std::size_t receiver = 0;
  double rate = 0;
  std::vector<Leg> legs;
};

struct Route {
  // The legs are ordered with the most valuable first.
  std::vector<Leg> legs;
  // Bytes that no leg saves in time.
  std::uint64_t short_bytes = 0;
  // The part of `short_bytes` for which no room is left at all.
  std::uint64_t bytes_without_room = 0;
  // The time left, less the time that its own link needs.
  double slack = 0;
  // How long the drain takes, before safety factor and margin.
  double estimate = 0;
  // The latest safe moment. It is negative if that has passed.
  double start_in = 0;
  // The first `paths_at_once` paths are used now. Each of the others starts when an earlier one has
  // nothing left to send.
  std::vector<Path> paths;
  std::size_t paths_at_once = 0;
};

struct Plan {
  // One for each sender.
  std::vector<Route> routes;
  // For each receiver, the bytes of the legs that arrive in time.
  std::vector<std::uint64_t> reserved;
  // The receivers whose links are needed now for a firm deadline, and must carry no early copy.
  std::set<WorkerId> claimed_links;
};

// Decides where objects go and when each sender must start. The caller ends holds by the result,
// and then calls `open_paths` to decide who sends now.
[[nodiscard]] Plan make_plan(const Problem& problem);
void open_paths(const Problem& problem, Plan& plan);

// The two stages of `make_plan`.
void place(const Problem& problem, Plan& plan);
void time_starts(const Problem& problem, Plan& plan);

}  // namespace sluice::core::plan
