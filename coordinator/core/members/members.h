#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <boost/unordered/unordered_flat_map.hpp>

#include "base/notices.h"
#include "coordinator/core/context.h"
#include "coordinator/core/members/location.h"

namespace sluice::core {

// A worker of the fleet. It keeps its address in memory until it is removed.
struct Member : Location {
  std::uint64_t disk_rate = 0;
  std::string supervisor;
  std::optional<Duration> grace;
  std::optional<Duration> shortest_notice;
  bool honours_reservations = true;
  bool spill_rate_is_requested = false;
  // Why it cannot see notices, or empty.
  std::string source_error;
  // Why it cannot use the bucket, or empty.
  std::string bucket_error;
  // Its process had joined by then. Being given up and returning does not move this.
  TimePoint first_heard_at;
  TimePoint connected_at;

  // As in Usage.
  std::uint32_t tasks = 0;
  std::uint64_t task_output_bytes = 0;
  std::uint32_t readers = 0;
  std::string kept_up_by;
  std::uint64_t spill_rate = 0;
  bool runs_service = false;
  std::optional<std::uint64_t> usable_memory;
  std::uint64_t checkpoint_bytes = 0;
  std::uint64_t invalid_bytes = 0;
  std::uint64_t invalid_objects = 0;
  // When its latest run of writes began, and when it last had one.
  TimePoint writes_began_at = kLongAgo;
  TimePoint written_at = kLongAgo;
  bool is_being_written = false;

  // As a leaver, it holds second copies that are about to be made again elsewhere.
  bool awaits_spares = false;

  // It listens to no source of notices, and its host takes that for a fault.
  [[nodiscard]] bool hears_no_notice() const { return !grace && !source_error.empty(); }
  [[nodiscard]] bool takes_work() const { return !leaving && !parking; }
  [[nodiscard]] bool has_work() const { return tasks > 0 || !kept_up_by.empty(); }
  [[nodiscard]] bool busy() const { return has_work() || readers > 0 || runs_service; }
};

// Who is a member, who may become one, and what each has reported of itself.
class Members {
 public:
  explicit Members(Context& context) : context_(context) {}

  // Why a worker that is no member may not join, if it may not.
  [[nodiscard]] std::optional<std::string> objection(const WorkerJoined& worker) const;
  // Adds the worker, or completes a restored one.
  const Member& add(const WorkerJoined& worker, Contact contact);
  void remove(WorkerId worker);

  [[nodiscard]] const Member* find(WorkerId worker) const;
  [[nodiscard]] const Member* named(const std::string& name) const;
  [[nodiscard]] const Member& at(WorkerId worker) const { return *by_id_.at(worker); }
  // In the order of their ids.
  [[nodiscard]] std::span<const Member* const> all() const { return in_order_; }
  // A fleet has at most one.
  [[nodiscard]] const Member* bucket() const { return find(bucket_); }
  // The member itself is included.
  [[nodiscard]] std::vector<WorkerId> on_same_machine(const Member& member) const;

  // Each of these takes the event of a member.
  void on(const Usage& event);
  void on(const Retiring& event);
  // The member must have no machine id yet.
  void on(const MachineIdentified& event);
  void on(const SiteReported& event);
  void on(const RiskHinted& event);
  void on(const SourceHealth& event);
  void on(const BucketHealth& event);

  void set_contact(WorkerId worker, Contact contact);
  // Without a rank, the worker stays.
  void set_leaving(WorkerId worker, std::optional<TimePoint> rank);
  void suspect_missed_notice(WorkerId worker) { edit(worker).may_have_missed_notice = true; }
  void set_replacement(WorkerId leaver, const Member& replacement) {
    edit(leaver).new_after = replacement.joined_at - Duration{1};
  }
  void set_awaits_spares(WorkerId leaver, bool awaits);
  // Of the `room` that the plan has seen, it uses `planned` bytes, and keeps `promised` of those.
  void reserve(WorkerId worker, std::uint64_t room, std::uint64_t planned, std::uint64_t promised);
  // Has the spill disks of the workers that stay measured, each only once. This waits until a plan
  // needs them, because measuring would slow a new worker just as it gets a leaver's data.
  void request_spill_rates();
  // A Send begins, and takes `unplanned` of its bytes from the unreserved room.
  void begin_incoming(WorkerId worker, std::uint64_t bytes, std::uint64_t unplanned);
  // An object in flight turns out to have another size, which may exceed the room.
  void resize_incoming(WorkerId worker, std::uint64_t before, std::uint64_t after);
  void end_incoming(WorkerId worker, std::uint64_t bytes, bool is_arrived_object);
  // So many of the incoming bytes have begun or ceased to be those of spare copies.
  void count_incoming_spares(WorkerId worker, std::uint64_t begun, std::uint64_t ended) {
    edit(worker).incoming_spares += begun - ended;
  }

  // Refuses new workers on a machine that is about to be taken away.
  void block_machine(const std::string& machine, const Notice& notice);
  void unblock_machine(const std::string& machine, const std::string& source);
  [[nodiscard]] std::vector<Notice> notices_for(const std::string& machine) const;
  [[nodiscard]] bool is_blocked(const std::string& machine) const {
    return !notices_for(machine).empty();
  }
  // Keeps a leaver's notices for the next worker under its supervisor.
  void keep_for_successor(const Member& leaver, Notices notices);
  [[nodiscard]] std::vector<Notice> take_inherited_notices(const Member& successor);

 private:
  // Notices that outlast the workers that had them.
  struct Kept {
    Notices notices;
    TimePoint until;
  };
  // By a machine's key or a supervisor's name.
  using KeptNotices = std::unordered_map<std::string, Kept>;

  void keep(KeptNotices& kept, const std::string& name, Notices notices);
  [[nodiscard]] std::vector<Notice> kept_for(const KeptNotices& kept,
                                             const std::string& name) const;
  [[nodiscard]] Member& edit(WorkerId worker) { return *by_id_.at(worker); }
  void remember_first_heard(const Member& member);
  void remove_from_indexes(const Member& member);

  Context& context_;
  boost::unordered_flat_map<WorkerId, std::unique_ptr<Member>> by_id_;
  // A plan walks this several times faster than a tree.
  std::vector<const Member*> in_order_;
  std::unordered_map<std::string, WorkerId> by_name_;
  std::unordered_map<std::string, std::set<WorkerId>> by_machine_;
  WorkerId bucket_ = 0;
  // `first_heard_at` of former members, which may return. Any other that returns had joined by the
  // second time: before this core, or before the map was last emptied.
  std::unordered_map<WorkerId, TimePoint> former_members_;
  TimePoint others_heard_by_ = kLongAgo + Duration{1};
  KeptNotices blocked_;
  KeptNotices for_successors_;
};

}  // namespace sluice::core
