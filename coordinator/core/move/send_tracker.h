#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/core/measure/link.h"
#include "coordinator/core/measure/path_meter.h"
#include "coordinator/core/move/delivery_rate.h"
#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {

// Runs every Send, whatever its purpose: it cuts the paths of the plan into Sends, keeps those
// paths full, follows each Send to its end, and measures it.
class SendTracker {
 public:
  // So many bytes of one group.
  struct Share {
    GroupId group = 0;
    std::uint64_t bytes = 0;
  };

  struct Path {
    WorkerId to = 0;
    double rate = 0;
    bool last_resort = false;
    SendPurpose purpose = SendPurpose::save;
    // No early copy is to share the receiver's link with its Sends.
    bool claims_link = false;
    std::deque<Share> shares;
  };

  // What is in flight to one receiver.
  struct Inflow {
    std::uint64_t early_bytes = 0;
    bool claims_link = false;
  };

  // One sender's part of the plan. It uses the first `at_once` paths.
  struct Route {
    std::vector<Path> paths;
    std::size_t at_once = 0;
    // For the log, and 0 if the Sends serve no drain.
    DrainId drain = 0;
    // A stalled Send is given up sooner as this comes near.
    std::optional<TimePoint> deadline;
  };

  // What a sender has done since `forget`.
  struct History {
    // Early copies do not count for this.
    bool has_sent = false;
    std::uint64_t copied_early_bytes = 0;
    bool uses_last_resort = false;
    std::string last_failure;
  };

  SendTracker(Context& context, Members& members, Links& links, KnownCopies& copies)
      : context_(context), members_(members), links_(links), copies_(copies) {}

  using Routes = std::vector<std::pair<WorkerId, Route>>;

  // Replaces the routes of all leavers and parking workers. Sends in flight go on, except long ones
  // of spare copies to the same receivers.
  void assign(Routes routes);
  // Replaces the routes of all spare copies.
  void assign_spares(Routes routes);
  // Whether a leaver or a parking worker is sending to this receiver.
  [[nodiscard]] bool is_in_use(WorkerId receiver) const { return in_use_.contains(receiver); }
  [[nodiscard]] bool any_is_in_use() const { return !in_use_.empty(); }
  // Sends early copies of about `bytes` from these groups, and never more than `most_bytes`, to
  // measure an idle path. Returns their size, unless no object fits.
  [[nodiscard]] std::optional<std::uint64_t> start_burst(WorkerId from, WorkerId to,
                                                         const std::vector<GroupId>& groups,
                                                         std::uint64_t bytes,
                                                         std::uint64_t most_bytes);
  // Issues the Sends that are due, but only as many as one short step allows. Returns the senders
  // that have sent for the first time.
  [[nodiscard]] std::vector<WorkerId> pump();
  [[nodiscard]] bool has_work() const { return !ready_.empty(); }
  [[nodiscard]] bool is_idle() const { return pending_.empty(); }
  [[nodiscard]] const History& history(WorkerId sender) const;
  [[nodiscard]] std::map<WorkerId, Inflow> inflow_by_receiver() const;

  // The object has arrived if `holders` has its receiver.
  void finish(const KnownCopies::LeftSend& object, const std::vector<WorkerId>& holders);
  void resize(const KnownCopies::Resized& object);
  void on(const SendFailed& event);
  void on(const SendBusy& event);
  void give_up_stalled();
  // Short Sends to these receivers are left to end by themselves.
  void abort_long_early_copies(const std::set<WorkerId>& receivers);

  // Starts no further spare copy to these receivers. Short Sends are left to end by themselves.
  void stop_spares_to(const std::set<WorkerId>& receivers);

  // Starts no further Send to the worker, or also aborts those in flight.
  void avoid(WorkerId receiver);
  void stop_sending_to(WorkerId receiver);
  void stop_sending_from(WorkerId sender);
  // Stops the sender, and clears its history.
  void forget(WorkerId sender);

 private:
  using Ends = std::pair<WorkerId, WorkerId>;

  struct Sender {
    Route route;
    History history;
    std::map<WorkerId, DeliveryRate> deliveries;  // by receiver
  };

  struct PendingSend {
    Ends ends;
    double rate = 0;
    std::uint64_t bytes_left = 0;
    std::uint64_t objects_left = 0;
    SendPurpose purpose = SendPurpose::save;
    bool claims_link = false;
    DeliveryRate::Mark start;
    Sample arrived;
  };

  // A sender and a receiver with Sends in flight between them.
  struct OpenPath {
    std::vector<CommandId> sends;
    double expected_rate = 0;
    std::uint64_t objects = 0;
    TimePoint progress_at;
    TimePoint last_send_ended_at;
    PathMeter meter{{}};
    bool is_burst = false;
  };

  [[nodiscard]] double seconds_queued(const OpenPath& open, WorkerId sender) const;
  [[nodiscard]] std::optional<Sample> recent_delivery(Ends ends) const;
  [[nodiscard]] double seconds_in_window(const OpenPath& open, Ends ends) const;
  [[nodiscard]] bool has_bucket(Ends ends) const;
  [[nodiscard]] bool has_window(Ends ends, std::size_t paths_at_once) const;
  [[nodiscard]] KnownCopies::Batch next_batch(WorkerId sender, Path& path,
                                              KnownCopies::BatchLimits limits);
  [[nodiscard]] KnownCopies::BatchLimits usual_limits(Ends ends, double rate) const;
  void start(Sender& sender, const Path& path, KnownCopies::Batch batch);
  void replace_routes(Routes routes, bool of_spares);
  void abort_long(const std::set<WorkerId>& receivers, bool (*gives_way)(SendPurpose));
  void end_incoming(const PendingSend& send, std::uint64_t bytes, bool is_arrived_object);
  void measure(const PendingSend& send);
  void end(CommandId id);
  void abort(Ends ends);
  void blame(Ends ends, const std::string& cause);

  Context& context_;
  Members& members_;
  Links& links_;
  KnownCopies& copies_;
  std::map<WorkerId, Sender> senders_;
  // The senders that may be able to start a Send.
  std::set<WorkerId> ready_;
  std::set<WorkerId> in_use_;
  std::unordered_map<CommandId, PendingSend> pending_;
  std::map<Ends, OpenPath> open_paths_;
};

}  // namespace sluice::core
