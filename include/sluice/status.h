#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// A snapshot of the fleet. Sizes are payload bytes, and times are Unix seconds.
namespace sluice {

enum class WorkerState { running, holding, draining };

// What would happen if this worker's machine, and no other, had its notice now. It counts on no
// replacement.
struct Forecast {
  // The length of the usual notice on the worker's platform. If empty, the worker does not watch
  // for notices, and only room matters, unless `cannot_see_notices` says that it would lose all.
  std::optional<double> notice_seconds;
  // How long the drain would take, before safety factor and margin.
  double estimated_seconds = 0;
  // What would find no room, or not arrive in time.
  std::uint64_t lost_bytes = 0;
};

// A part of a worker's unprotected bytes.
struct Unprotected {
  // For programs, such as "no_room". docs/protection.md lists the causes, and there may be more.
  std::string cause;
  std::uint64_t bytes = 0;
  // For a person. The wording may change.
  std::string reason;
};

struct WorkerStatus {
  std::string name;
  std::string machine;
  WorkerState state = WorkerState::running;
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;
  std::uint64_t memory = 0;
  // Room kept free for the data of workers that are leaving.
  std::uint64_t reserved = 0;
  std::optional<double> deadline;
  // When the hold ends, or ended.
  std::optional<double> starts_at;
  // Whether the worker keeps its objects on disk. If so, `memory` is its limit there.
  bool parking = false;
  // Its platform hints that it may soon get a notice, so it gets data only when others lack room.
  bool at_risk = false;
  // Set if the worker might miss its notice, and gives the reason.
  std::optional<std::string> cannot_see_notices;
  // Empty for a worker that is leaving or parks.
  std::optional<Forecast> if_noticed_now;
  // Its connection has closed, or it has been silent for half a lease, and it has not been given
  // up.
  bool suspect = false;
  std::string zone;
  // The part of `bytes` that is spare copies of other machines' objects.
  std::uint64_t spare_bytes = 0;
  // The part of `bytes` that is not known to have a copy on another machine that stays, and why.
  std::uint64_t unprotected_bytes = 0;
  std::vector<Unprotected> unprotected;
  // Set if the worker stands for the bucket at this URL. It then parks, and is on no machine.
  std::optional<std::string> bucket;
  // Set if the worker has failed its check of the fleet's bucket, and gives the reason. For the
  // bucket itself, the coordinator cannot reach the store.
  std::optional<std::string> cannot_use_bucket;
};

struct MachineCounts {
  std::uint64_t pending = 0;
  std::uint64_t running = 0;
  std::uint64_t terminating = 0;
};

// `partial` turns into `complete` if the worker outlives its deadline and saves the rest.
enum class DrainOutcome { running, complete, partial, cancelled };

struct DrainReport {
  std::uint64_t id = 0;
  std::string worker;
  // Who gave the notice, such as "aws", "signal" or "operator".
  std::string source;
  DrainOutcome outcome = DrainOutcome::running;
  double noticed_at = 0;
  std::optional<double> deadline;
  std::optional<double> first_byte_at;
  std::optional<double> finished_at;
  // The estimate at the first byte, before safety factor and margin. Until then, the latest one.
  std::optional<double> estimated_seconds;
  std::uint64_t saved_bytes = 0;
  // Still to be saved, while the outcome is `running`.
  std::uint64_t remaining_bytes = 0;
  std::uint64_t lost_bytes = 0;
  std::uint64_t lost_objects = 0;
  // The first 100 lost keys, or all of them if the report was asked for in full. Bytes that are not
  // UTF-8 are spelled \xNN.
  std::vector<std::string> lost_keys;
  // Why they were lost; empty if none was.
  std::string lost_because;
  // Tasks that were still running when the worker died.
  std::uint64_t abandoned_tasks = 0;
  // Saved bytes, by the name of the receiver.
  std::map<std::string, std::uint64_t> sent_to;
  // Someone who controls the kill has stated the deadline. Otherwise it is assumed, or there is
  // none.
  bool deadline_is_firm = false;
  // Copied during the hold. Such a copy makes its object safe at once, but counts in `saved_bytes`
  // only if it is still the object's place when the drain ends.
  std::uint64_t copied_early_bytes = 0;
  // The tasks and shuffles that the engine had to start again, because they could not end in time.
  std::uint64_t restarted_tasks = 0;
  std::uint64_t restarted_shuffles = 0;
  // While the outcome is `running`: what is saved, or has an early or a spare copy.
  std::uint64_t safe_bytes = 0;
  // The forecast of an open drain: what no worker that is there now has room for, and what else
  // would not arrive by the deadline.
  std::uint64_t bytes_without_room = 0;
  std::uint64_t bytes_without_time = 0;
};

// Objects that lost their last copy on one worker, with or without a notice, and are missing still.
// An object leaves its loss when it comes back, or when its key is stored again or removed.
struct Loss {
  std::string worker;
  double at = 0;
  std::uint64_t lost_bytes = 0;
  std::uint64_t lost_objects = 0;
  // The first 100 of them, or all from `Client::losses`. The keys of some objects are unknown, such
  // as those in an application's own store that nothing had listed.
  std::vector<std::string> lost_keys;
  // For a person. The wording may change.
  std::string cause;
  // The drain that could not save them, if the worker had a notice.
  std::optional<std::uint64_t> drain;
  // It is the same for as long as the loss is listed.
  std::uint64_t id = 0;
};

// Each mode is "off", "short-notice" or "no-notice".
struct Protection {
  std::string mode = "off";
  // The weakest mode that would keep this fleet's present data.
  std::string recommended = "off";
  // Why `mode` is not enough. Empty if it is.
  std::string recommended_because;
};

struct Status {
  // Live workers, by name.
  std::vector<WorkerStatus> workers;
  MachineCounts machines;
  // Oldest first: every open drain, and the latest 1,000 that have ended.
  std::vector<DrainReport> drains;
  // Machines of those drains on which nothing of the fleet is left, not even the coordinator.
  std::vector<std::string> drained_machines;
  // What workers held when they went without any notice, since the coordinator started. It leaves
  // out spare copies and what has one, but counts an engine's replicas, and workers that came back.
  std::uint64_t vanished_bytes = 0;
  // What is lost now, oldest first. Beyond 1,000 losses, the oldest are merged into one.
  std::vector<Loss> losses;
  Protection protection;
  // The sum of the workers' bytes, less the second copies that drains and protection have made.
  std::uint64_t held_bytes = 0;
  // For a lease after a restart of the coordinator: the workers that have not returned, while
  // objects that they may hold are missing.
  std::vector<std::string> awaited_workers;
};

// One JSON object, as `sluice status --json` prints it.
[[nodiscard]] std::string to_json(const Status& status);

}  // namespace sluice
