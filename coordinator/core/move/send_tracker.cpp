#include "coordinator/core/move/send_tracker.h"

#include <algorithm>
#include <ranges>

#include "base/format.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

// Short Sends keep the plan free to change, and lose little when the machine dies. A few of them
// in flight keep the path busy while the acknowledgement of the first is on its way.
constexpr double kSendSeconds = 0.1;
constexpr double kLongSendSeconds = 1;
constexpr std::size_t kSendObjects = 2048;
constexpr std::size_t kSendsPerPath = 3;
constexpr std::size_t kObjectsPerStep = 8192;

// The command, the offer and the receipt of a Send take up to three round trips. A long link needs
// that much in flight to stay full, and more for its window to grow. One large object is not
// enough, since the link would be idle between it and the next.
constexpr double kRoundTripsInFlight = 8;
constexpr double kLongRoundTripSeconds = 0.004;
constexpr std::size_t kLeastSendsPerLongPath = 2;
constexpr std::size_t kMostSendsPerLongPath = 16;

// A bucket charges for each request, answers late, and takes only so much on one connection. Its
// Sends are therefore larger, whatever each object seems to cost, and more of them are in flight.
constexpr double kBucketSendSeconds = 0.2;
constexpr std::uint64_t kLeastBucketSendBytes = 2U << 20U;
constexpr std::size_t kLeastSendsPerBucketPath = 4;
constexpr std::size_t kMostSendsPerBucketPath = 8;

// A burst goes in several Sends, so that a slow one shows progress. One of tiny objects ends early,
// to keep its step short.
constexpr std::uint64_t kSendsPerBurst = 6;
constexpr std::size_t kMostSendsPerBurst = 12;
// A shorter transfer mostly measures latency.
constexpr Duration kShortestSample = 50ms;

constexpr Duration kLeastPatience = 1s;
constexpr Duration kMostPatience = 3s;
constexpr double kSlowdownTolerated = 4;

}  // namespace

void SendTracker::assign(Routes routes) {
  in_use_.clear();
  if (copies_.protects()) {
    for (const auto& [id, route] : routes) {
      for (const Path& path : route.paths) in_use_.insert(path.to);
    }
    for (const auto& [id, send] : pending_) {
      if (!is_spare(send.purpose)) in_use_.insert(send.ends.second);
    }
    stop_spares_to(in_use_);
  }
  replace_routes(std::move(routes), false);
}

void SendTracker::assign_spares(Routes routes) { replace_routes(std::move(routes), true); }

// A worker that stays sends only spare copies, and any other sends none.
void SendTracker::replace_routes(Routes routes, bool of_spares) {
  for (auto& [id, sender] : senders_) {
    std::vector<Path>& paths = sender.route.paths;
    if (!paths.empty() && is_spare(paths.front().purpose) == of_spares) paths.clear();
  }
  for (auto& [id, route] : routes) {
    if (!route.paths.empty()) ready_.insert(id);
    senders_[id].route = std::move(route);
  }
}

std::vector<WorkerId> SendTracker::pump() {
  std::vector<WorkerId> first_timers;
  for (std::size_t objects = 0; !ready_.empty() && objects < kObjectsPerStep;) {
    const WorkerId id = ready_.extract(ready_.begin()).value();
    Sender& sender = senders_.at(id);
    std::vector<Path>& paths = sender.route.paths;
    const std::size_t at_once = sender.route.at_once;
    for (Path& path : std::views::take(paths, static_cast<std::ptrdiff_t>(at_once))) {
      while (!path.shares.empty() && has_window({id, path.to}, at_once)) {
        KnownCopies::Batch batch = next_batch(id, path, usual_limits({id, path.to}, path.rate));
        if (batch.objects.empty()) break;
        objects += batch.objects.size();
        if (batch.purpose != SendPurpose::early_copy &&
            !std::exchange(sender.history.has_sent, true)) {
          first_timers.push_back(id);
        }
        start(sender, path, std::move(batch));
      }
    }
    const auto used_up = [](const Path& path) { return path.shares.empty(); };
    if (std::erase_if(paths, used_up) > 0 && paths.size() < at_once) context_.request_plan();
  }
  return first_timers;
}

std::optional<std::uint64_t> SendTracker::start_burst(WorkerId from, WorkerId to,
                                                      const std::vector<GroupId>& groups,
                                                      std::uint64_t bytes,
                                                      std::uint64_t most_bytes) {
  const double believed = std::min(links_.at(from).out.rate(), links_.at(to).in.rate());
  Path path{to, believed > 0 ? believed : static_cast<double>(bytes)};
  path.purpose = SendPurpose::early_copy;
  for (const GroupId group : groups) path.shares.push_back({group, most_bytes});
  KnownCopies::BatchLimits limits = usual_limits({from, to}, path.rate);
  limits.enough_bytes = bytes / kSendsPerBurst;
  std::uint64_t sent = 0;
  for (std::size_t n = 0; n < kMostSendsPerBurst && sent < bytes; ++n) {
    limits.most_bytes = most_bytes - sent;
    KnownCopies::Batch batch = next_batch(from, path, limits);
    if (batch.objects.empty()) break;
    sent += batch.bytes;
    start(senders_[from], path, std::move(batch));
    open_paths_.at({from, to}).is_burst = true;
  }
  return open_paths_.contains({from, to}) ? std::optional(sent) : std::nullopt;
}

const SendTracker::History& SendTracker::history(WorkerId sender) const {
  static const History none;
  const auto it = senders_.find(sender);
  return it == senders_.end() ? none : it->second.history;
}

std::map<WorkerId, SendTracker::Inflow> SendTracker::inflow_by_receiver() const {
  std::map<WorkerId, Inflow> inflows;
  for (const auto& [id, send] : pending_) {
    Inflow& inflow = inflows[send.ends.second];
    if (send.purpose == SendPurpose::early_copy) inflow.early_bytes += send.bytes_left;
    inflow.claims_link |= send.claims_link;
  }
  return inflows;
}

// Each Send has its own rate, since that of a path of empty objects is next to nothing.
double SendTracker::seconds_queued(const OpenPath& open, WorkerId sender) const {
  double on_wire = 0;
  for (const CommandId id : open.sends) {
    const PendingSend& send = pending_.at(id);
    on_wire += static_cast<double>(send.bytes_left) / send.rate;
  }
  return std::max(on_wire, static_cast<double>(open.objects) * links_.at(sender).object_seconds);
}

// A short link needs no help to stay full, so there a sender keeps to the share that it is planned.
std::optional<Sample> SendTracker::recent_delivery(Ends ends) const {
  if (links_.at(ends.first).round_trip_seconds < kLongRoundTripSeconds) return {};
  const auto sender = senders_.find(ends.first);
  if (sender == senders_.end()) return {};
  const auto delivery = sender->second.deliveries.find(ends.second);
  if (delivery == sender->second.deliveries.end()) return {};
  return delivery->second.recent(context_.now());
}

// What is in flight takes no longer than the same bytes and objects have just taken.
double SendTracker::seconds_in_window(const OpenPath& open, Ends ends) const {
  const double planned = seconds_queued(open, ends.first);
  const auto recent = recent_delivery(ends);
  if (!recent) return planned;
  double bytes = 0;
  for (const CommandId id : open.sends) bytes += static_cast<double>(pending_.at(id).bytes_left);
  const double samples =
      std::max(bytes / static_cast<double>(recent->bytes + 1),
               static_cast<double>(open.objects) / static_cast<double>(recent->objects));
  return std::min(planned, samples * to_seconds(recent->elapsed));
}

bool SendTracker::has_window(Ends ends, std::size_t paths_at_once) const {
  const WorkerId sender = ends.first;
  const auto it = open_paths_.find(ends);
  if (it == open_paths_.end()) {
    // The paths of earlier plans must run out first, or each plan would add to the sender's queue.
    const auto open = std::distance(open_paths_.lower_bound({sender, 0}),
                                    open_paths_.upper_bound({sender, UINT64_MAX}));
    return static_cast<std::size_t>(open) <= paths_at_once;
  }
  const std::size_t sends = it->second.sends.size();
  if (has_bucket(ends)) {
    return sends < kLeastSendsPerBucketPath ||
           (sends < kMostSendsPerBucketPath &&
            seconds_queued(it->second, sender) < kBucketSendSeconds * kMostSendsPerBucketPath);
  }
  const double round_trip = links_.at(sender).round_trip_seconds;
  const double seconds = seconds_in_window(it->second, ends);
  if (sends < kSendsPerPath && seconds < (kSendSeconds * kSendsPerPath) + round_trip) return true;
  return round_trip >= kLongRoundTripSeconds &&
         (sends < kLeastSendsPerLongPath ||
          (sends < kMostSendsPerLongPath && seconds < kRoundTripsInFlight * round_trip));
}

bool SendTracker::has_bucket(Ends ends) const {
  const Member* bucket = members_.bucket();
  return bucket != nullptr && (ends.first == bucket->id || ends.second == bucket->id);
}

KnownCopies::BatchLimits SendTracker::usual_limits(Ends ends, double rate) const {
  if (has_bucket(ends)) {
    const auto by_rate = static_cast<std::uint64_t>(rate * kBucketSendSeconds);
    return {std::max(by_rate, kLeastBucketSendBytes), UINT64_MAX, kPageObjects};
  }
  const Link& link = links_.at(ends.first);
  const double seconds = std::max(kSendSeconds, link.round_trip_seconds);
  double objects = seconds / (link.object_seconds + 1e-9);
  if (const auto recent = recent_delivery(ends)) {
    const double elapsed = to_seconds(recent->elapsed);
    rate = std::max(rate, static_cast<double>(recent->bytes) / elapsed);
    objects = std::max(objects, static_cast<double>(recent->objects) * seconds / elapsed);
  }
  return {.enough_bytes = static_cast<std::uint64_t>(rate * seconds) + 1,
          .most_bytes = UINT64_MAX,
          .most_objects = static_cast<std::size_t>(std::clamp(objects, 1.0, double{kSendObjects}))};
}

KnownCopies::Batch SendTracker::next_batch(WorkerId sender, Path& path,
                                           KnownCopies::BatchLimits limits) {
  const Member& receiver = members_.at(path.to);
  KnownCopies::Batch batch{context_.next_id(), sender, path.to, path.purpose};
  while (!path.shares.empty() && batch.bytes < limits.enough_bytes &&
         batch.objects.size() < limits.most_objects) {
    Share& share = path.shares.front();
    const std::uint64_t before = batch.bytes;
    // A share is sized by the mean object, so a leaver's last object may need room beyond it.
    const std::uint64_t room =
        is_spare(path.purpose)
            ? std::min(share.bytes, receiver.room() - std::min(receiver.room(), receiver.planned))
            : std::min(share.bytes + receiver.unreserved, receiver.room());
    const bool took =
        copies_.take(share.group,
                     {.enough_bytes = std::min(limits.enough_bytes - before, share.bytes),
                      .most_bytes = std::min(room, limits.most_bytes - before),
                      .most_objects = limits.most_objects - batch.objects.size()},
                     batch);
    const std::uint64_t taken = batch.bytes - before;
    const std::uint64_t planned = std::min(taken, share.bytes);
    members_.begin_incoming(path.to, taken, taken - planned);
    if (is_spare(path.purpose)) members_.count_incoming_spares(path.to, taken, 0);
    share.bytes -= planned;
    if (!took || (taken > 0 && share.bytes == 0)) path.shares.pop_front();
  }
  return batch;
}

void SendTracker::start(Sender& sender, const Path& path, KnownCopies::Batch batch) {
  const TimePoint now = context_.now();
  const Ends ends{batch.from, batch.to};
  const auto [it, is_new] = open_paths_.try_emplace(ends);
  OpenPath& open = it->second;
  if (is_new) {
    RateEstimate& out = links_.at(batch.from).out;
    RateEstimate& in = links_.at(batch.to).in;
    open.expected_rate = std::max(path.rate, std::min(out.rate(), in.rate()));
    open.progress_at = open.last_send_ended_at = now;
    open.meter = PathMeter(now);
    out.open_path(open.expected_rate, now);
    in.open_path(open.expected_rate, now);
  }
  open.sends.push_back(batch.send);
  open.objects += batch.objects.size();
  pending_[batch.send] = {ends,
                          path.rate,
                          batch.bytes,
                          batch.objects.size(),
                          batch.purpose,
                          path.claims_link,
                          sender.deliveries[batch.to].start_send(now)};

  if (path.last_resort && !std::exchange(sender.history.uses_last_resort, true)) {
    const std::string& name = members_.at(batch.from).name;
    const Member& receiver = members_.at(batch.to);
    context_.note(
        LogLevel::info, {receiver.parking ? "park" : "relay", name, sender.route.drain},
        fmt::format("{} {} {}", name, receiver.parking ? "parks data on" : "relays data through",
                    receiver.name),
        "it would be lost otherwise");
  }
  context_.issue(
      Send{batch.send, batch.from, batch.to, std::move(batch.objects), is_spare(batch.purpose)});
}

void SendTracker::finish(const KnownCopies::LeftSend& object,
                         const std::vector<WorkerId>& holders) {
  PendingSend& send = pending_.at(object.send);
  OpenPath& open = open_paths_.at(send.ends);
  const bool arrived = !object.outdated && std::ranges::count(holders, send.ends.second) > 0;
  end_incoming(send, object.size, arrived);
  send.bytes_left -= object.size;
  --send.objects_left;
  --open.objects;
  if (arrived) {
    send.arrived.bytes += object.size;
    ++send.arrived.objects;
    if (send.purpose == SendPurpose::early_copy) {
      senders_.at(send.ends.first).history.copied_early_bytes += object.size;
    }
    open.progress_at = context_.now();
  } else {
    context_.request_plan();
  }
  if (send.objects_left > 0) return;
  if (send.arrived.objects > 0) {
    measure(send);
  } else {
    context_.issue(Abort{object.send, send.ends.first, send.ends.second});
  }
  end(object.send);
}

void SendTracker::resize(const KnownCopies::Resized& object) {
  PendingSend& send = pending_.at(object.send);
  send.bytes_left = send.bytes_left - object.before + object.after;
  members_.resize_incoming(send.ends.second, object.before, object.after);
  if (is_spare(send.purpose)) {
    members_.count_incoming_spares(send.ends.second, object.after, object.before);
  }
}

void SendTracker::end_incoming(const PendingSend& send, std::uint64_t bytes,
                               bool is_arrived_object) {
  members_.end_incoming(send.ends.second, bytes, is_arrived_object);
  if (is_spare(send.purpose)) members_.count_incoming_spares(send.ends.second, 0, bytes);
}

void SendTracker::measure(const PendingSend& send) {
  const TimePoint now = context_.now();
  OpenPath& open = open_paths_.at(send.ends);
  Link& from = links_.at(send.ends.first);
  Link& to = links_.at(send.ends.second);
  from.backoffs.erase(send.ends.second);
  from.out.carried(send.arrived.bytes, open.last_send_ended_at, now);
  to.in.carried(send.arrived.bytes, open.last_send_ended_at, now);
  open.last_send_ended_at = now;
  DeliveryRate& delivery = senders_.at(send.ends.first).deliveries.at(send.ends.second);
  delivery.finish_send(send.start, send.arrived, now);

  const auto learn = [&](const Sample& sample, bool may_lower) {
    const bool alone = may_lower && !from.out.contended_since(now - sample.elapsed) &&
                       !to.in.contended_since(now - sample.elapsed);
    learn_from_transfer(from, to, sample, alone, now);
  };
  const bool goes_idle = open.sends.size() == 1;
  if (const auto sample = open.meter.add(send.arrived, goes_idle, is_spare(send.purpose), now)) {
    learn(*sample, true);
  }
  if (!goes_idle) return;

  // A long transfer has given its samples. A short one shows only a least rate, unless it was made
  // to measure the path.
  Sample whole = open.meter.whole();
  const bool is_short = whole.elapsed < PathMeter::kSampleLength;
  if (send.purpose != SendPurpose::early_copy && whole.elapsed < kShortestSample) return;
  if (!open.is_burst && from.sampled_at > now - whole.elapsed) return;
  whole.elapsed =
      std::max(whole.elapsed - from_seconds(from.least_startup_seconds()), whole.elapsed / 2);
  learn(whole, open.is_burst || !is_short);
}

// Whatever the Send still has in flight waits again.
void SendTracker::end(CommandId id) {
  const PendingSend send = pending_.extract(id).mapped();
  const auto [from, to] = send.ends;
  copies_.end_send(from, id, send.objects_left > 0);
  if (send.objects_left > 0 || open_paths_.at(send.ends).is_burst) context_.request_plan();
  end_incoming(send, send.bytes_left, false);
  ready_.insert(from);

  OpenPath& open = open_paths_.at(send.ends);
  open.objects -= send.objects_left;
  std::erase(open.sends, id);
  if (!open.sends.empty()) return;
  links_.at(from).out.close_path(open.expected_rate, context_.now());
  links_.at(to).in.close_path(open.expected_rate, context_.now());
  open_paths_.erase(send.ends);
}

void SendTracker::abort(Ends ends) {
  for (const CommandId id : std::vector(open_paths_.at(ends).sends)) {
    context_.issue(Abort{id, ends.first, ends.second});
    end(id);
  }
}

void SendTracker::blame(Ends ends, const std::string& cause) {
  Sender& sender = senders_.at(ends.first);
  const Member& receiver = members_.at(ends.second);
  std::erase_if(sender.route.paths, [&](const Path& path) { return path.to == receiver.id; });
  // A suspect receiver cannot report what arrives, so its silence says nothing about the path.
  if (receiver.suspect()) return;

  Link& link = links_.at(ends.first);
  const bool costly = context_.now() - open_paths_.at(ends).progress_at >= kLeastPatience;
  const bool is_news = !link.backoffs.contains(receiver.id);
  link.failed_to_reach(receiver.id, costly, context_.now());
  sender.history.last_failure = fmt::format("sending to {} failed: {}", receiver.name, cause);
  const std::string& name = members_.at(ends.first).name;
  context_.note(is_news ? LogLevel::warning : LogLevel::debug,
                {"send_failed", name, sender.route.drain}, name, sender.history.last_failure);
}

void SendTracker::on(const SendFailed& event) {
  const auto it = pending_.find(event.send);
  if (it == pending_.end()) return;
  blame(it->second.ends, event.cause);
  end(event.send);
}

// A worker serialises or loads one object at a time, so its other paths are waiting too. A
// bucket's paths do not wait for each other.
void SendTracker::on(const SendBusy& event) {
  const auto it = pending_.find(event.send);
  if (it == pending_.end()) return;
  const auto [from, to] = it->second.ends;
  for (auto& [ends, open] : open_paths_) {
    const bool waits =
        has_bucket(ends) ? ends == it->second.ends : ends.first == from || ends.second == to;
    if (waits) open.progress_at = context_.now();
  }
}

void SendTracker::give_up_stalled() {
  const TimePoint now = context_.now();
  std::size_t objects = 0;
  for (auto next = open_paths_.begin(); next != open_paths_.end() && objects < kObjectsPerStep;) {
    const auto& [ends, open] = *next++;
    const auto deadline = senders_.at(ends.first).route.deadline;
    const Duration base = deadline && *deadline > now
                              ? std::clamp((*deadline - now) / 8, kLeastPatience, kMostPatience)
                              : kMostPatience;
    // Patience doubles with each failure, so that a path that is only slow gets through in the end.
    const auto& backoffs = links_.at(ends.first).backoffs;
    const auto backoff = backoffs.find(ends.second);
    const std::uint32_t failures = backoff == backoffs.end() ? 0 : backoff->second.failures;
    const double expected =
        std::max(seconds_queued(open, ends.first), failures > 1 ? kSendSeconds : 0);
    const double allowed = expected * kSlowdownTolerated * (1 << std::min(failures, 10U));
    const Duration silent = now - open.progress_at;
    if (silent < base + from_seconds(allowed)) continue;
    objects += open.objects;
    blame(ends, "nothing arrived for " + format_duration(silent));
    abort(ends);
  }
}

void SendTracker::abort_long_early_copies(const std::set<WorkerId>& receivers) {
  abort_long(receivers, [](SendPurpose purpose) { return purpose == SendPurpose::early_copy; });
}

void SendTracker::stop_spares_to(const std::set<WorkerId>& receivers) {
  if (receivers.empty()) return;
  for (auto& [id, sender] : senders_) {
    std::erase_if(sender.route.paths, [&](const Path& path) {
      return is_spare(path.purpose) && receivers.contains(path.to);
    });
  }
  abort_long(receivers, is_spare);
}

void SendTracker::abort_long(const std::set<WorkerId>& receivers, bool (*gives_way)(SendPurpose)) {
  if (receivers.empty()) return;
  const auto may_abort = [&](CommandId id) { return gives_way(pending_.at(id).purpose); };
  for (auto next = open_paths_.begin(); next != open_paths_.end();) {
    const auto& [ends, open] = *next++;
    if (!receivers.contains(ends.second) || open.is_burst) continue;
    const double seconds =
        std::max(seconds_queued(open, ends.first), to_seconds(context_.now() - open.progress_at));
    if (seconds > kLongSendSeconds && std::ranges::all_of(open.sends, may_abort)) abort(ends);
  }
}

void SendTracker::avoid(WorkerId receiver) {
  for (auto& [id, sender] : senders_) {
    std::erase_if(sender.route.paths, [&](const Path& path) { return path.to == receiver; });
  }
}

void SendTracker::stop_sending_to(WorkerId receiver) {
  avoid(receiver);
  for (auto& [id, sender] : senders_) sender.deliveries.erase(receiver);
  if (!links_.at(receiver).in.carries_data()) return;
  for (auto next = open_paths_.begin(); next != open_paths_.end();) {
    const Ends ends = next++->first;
    if (ends.second == receiver) abort(ends);
  }
}

void SendTracker::stop_sending_from(WorkerId sender) {
  for (auto next = open_paths_.lower_bound({sender, 0});
       next != open_paths_.end() && next->first.first == sender;) {
    abort(next++->first);
  }
  if (const auto it = senders_.find(sender); it != senders_.end()) it->second.route.paths.clear();
  ready_.erase(sender);
}

void SendTracker::forget(WorkerId sender) {
  stop_sending_from(sender);
  senders_.erase(sender);
}

}  // namespace sluice::core
