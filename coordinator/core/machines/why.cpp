#include "coordinator/core/machines/why.h"

#include <algorithm>

#include "base/format.h"
#include "base/loss.h"
#include "coordinator/core/drain/status.h"
#include "coordinator/core/machines/unmatched.h"

namespace sluice::core {
namespace {

constexpr std::size_t kGoneShown = 5;

void add_to_list(std::string& list, const std::string& item) {
  list += list.empty() ? item : ", " + item;
}

std::string amount(std::uint64_t bytes, std::uint64_t objects) {
  return fmt::format("{} in {}", format_size(bytes), count_of(objects, "object"));
}

void add_keys(std::string_view label, const std::vector<std::string>& keys, Why::Lines& lines) {
  for (const std::string& key : keys)
    lines.push_back(fmt::format("    {}: {}", label, printable(key)));
}

}  // namespace

Why::Lines Why::fleet() const {
  Lines lines{target()};
  for (const Launcher::Pool& pool : launcher_.pools()) {
    if (pool.failure.empty() || (pool.failures == 0 && pool.retry_at <= view_.context.now()))
      continue;
    lines.push_back(fmt::format("the last launch{} did not work: {}",
                                pool.name.empty() ? "" : " in pool " + pool.name, pool.failure));
  }
  if (!reconciler_.listing_error().empty()) {
    lines.push_back("the machines cannot be listed: " + reconciler_.listing_error());
  }

  std::vector<const Machine*> gone;
  for (const Machine& machine : machines_.all()) {
    if (machine.state != MachineState::gone) {
      lines.push_back(headline(machine));
    } else if (!machine.id.empty()) {
      gone.push_back(&machine);
    }
  }
  std::ranges::sort(gone, std::greater{},
                    [](const Machine* one) { return std::pair(one->since, one->number); });
  gone.resize(std::min(gone.size(), kGoneShown));
  for (const Machine* machine : gone) lines.push_back(headline(*machine));
  for (const Loss& loss : view_.losses.list(0)) lines.push_back(describe_loss(loss, unix_now()));
  return lines;
}

Why::Lines Why::named(const std::string& name) const {
  const auto has_the_name = [&](const Member& member) { return member.name == name; };
  const Member* member = view_.members.named(name);
  Lines lines;
  std::set<DrainId> told;
  std::set<std::string> workers{name};
  for (const Machine& machine : machines_.all()) {
    if (machine.has_id(name) || machines_.any_worker(machine, has_the_name) ||
        std::ranges::count(machine.departures, name, &Departure::worker) > 0) {
      add_history(machine, lines);
      for (const Departure& departure : machine.departures) {
        told.insert(departure.drain);
        if (machine.has_id(name)) workers.insert(departure.worker);
      }
    } else if (member != nullptr && machine.unmatched.worker == member->id) {
      lines.push_back(headline(machine));
    }
  }

  // The table knows nothing of drains that ended before a restart.
  const std::size_t of_this_run = lines.size();
  for (const DrainRecord& record : view_.reports.ended()) {
    const DrainReport& report = record.report;
    if (report.worker != name || told.contains(report.id)) continue;
    if (report.outcome == DrainOutcome::cancelled) continue;
    if (lines.size() == of_this_run) lines.push_back(name + " has drained earlier");
    add_drain(report.id, lines);
  }
  if (member != nullptr && member->is_bucket()) {
    lines.push_back(fmt::format("{} is {}, which is on no machine; it holds {}", name,
                                member->bucket, amount(member->bytes, member->objects)));
  }
  if (member != nullptr && member->contact == Contact::restored) {
    lines.push_back(name + " has not rejoined since the restart");
    add_drain(view_.drains.at(member->id).id, lines);
  }
  for (const std::string& worker : workers) add_losses(worker, lines);
  return lines;
}

std::string Why::target() const {
  if (!view_.context.options().ledger.has_provider) {
    return "no provider is configured, so no machine is launched or terminated";
  }
  if (!view_.context.options().ledger.scales) return "something else launches the machines";
  const std::uint32_t target = target_.value();
  const std::uint32_t wanted = std::max(target_.scaled, target_.demanded);
  const char* source = target_.demanded > target_.scaled ? "the demand" : "scale";
  std::string basis = fmt::format("set by {}", source);
  if (wanted > target) basis = fmt::format("the max; {} asks for {}", source, wanted);
  if (wanted < target || wanted == 0) basis = "the min";

  const MachineTally tally = machines_.tally();
  const bool capped = tally.capacity() < target && tally.charged >= target_.limits.max;
  return fmt::format("the target is {} ({}): {} running, {} pending, {} leaving, {} terminating{}",
                     target, basis, tally.running, tally.pending, tally.leaving, tally.terminating,
                     capped ? "; more would pass the max until failed machines are gone" : "");
}

std::string Why::headline(const Machine& machine) const {
  std::string workers;
  for (const WorkerId worker : machine.workers) add_to_list(workers, view_.members.at(worker).name);
  if (workers.empty() && !machine.departures.empty()) workers = machine.departures.back().worker;
  const bool named_alike = workers.empty() || workers == machine.id;
  return fmt::format("{}{} {}", machine.label(), named_alike ? "" : " (" + workers + ")",
                     condition(machine));
}

std::string Why::condition(const Machine& machine) const {
  switch (machine.state) {
    case MachineState::requested:
      if (machine.in_doubt) return "may or may not have made a machine: " + machine.error;
      if (machine.is_queued) return "waits, because the provider throttles launches";
      return "has waited for the provider for " + since(machine.since);
    case MachineState::booting:
      if (machine.rejoining)
        return "has not rejoined since the restart " + since(machine.since) + " ago";
      return fmt::format("has been booting for {}; it was {}{}", since(machine.since),
                         machine.origin, mismatch(machine));
    case MachineState::running:
      return "is up because " + reason_to_stay(machine);
    case MachineState::leaving: {
      std::string workers;
      for (const WorkerId id : machine.workers)
        add_to_list(workers, progress(view_.members.at(id)));
      return fmt::format("is leaving{}: {}",
                         machine.retiring ? " because " + machine.end_reason : "", workers);
    }
    case MachineState::terminating:
      if (machine.awaits_return) {
        return fmt::format("will be terminated in {} unless a worker returns with its data: {}",
                           format_duration(std::max(machine.spared_until(), view_.context.now()) -
                                           view_.context.now()),
                           machine.end_reason);
      }
      return fmt::format("has been terminating for {} because {}; {}", since(machine.since),
                         machine.end_reason,
                         machine.error.empty() ? "no listing has shown it gone yet"
                                               : "the last call failed: " + machine.error);
    case MachineState::gone:
      break;
  }
  return fmt::format("went {} ago: {}", since(machine.since), machine.end_reason);
}

std::string Why::mismatch(const Machine& booting) const {
  const Member* worker = view_.members.find(booting.unmatched.worker);
  return worker == nullptr ? "" : "; " + describe_mismatch(*worker, booting);
}

std::string Why::reason_to_stay(const Machine& machine) const {
  if (!machine.managed()) return "Sluice did not launch it, and so never ends it";
  if (!view_.context.options().ledger.scales) return "its worker is alive";
  Usage total;
  for (const WorkerId worker : machine.workers) {
    const Member& member = view_.members.at(worker);
    if (!member.kept_up_by.empty()) total.kept_up_by = member.kept_up_by;
    total.bytes += member.bytes;
    total.objects += member.objects;
    total.tasks += member.tasks;
    total.readers += member.readers;
  }
  switch (machine.reason_to_stay) {
    case ReasonToStay::target:
      break;
    case ReasonToStay::work:
      if (total.tasks + total.readers > 0) {
        return fmt::format("it is busy (tasks: {}, readers: {})", total.tasks, total.readers);
      }
      if (!total.kept_up_by.empty()) return "of " + total.kept_up_by;
      return fmt::format("it has been idle for only {} of {}",
                         since(std::max(machine.active_at, target_.scaled_at)),
                         format_duration(target_.idle_timeout()));
    case ReasonToStay::data:
      return fmt::format("without it there would be no room for the data; it holds {}",
                         amount(total.bytes, total.objects));
    case ReasonToStay::leavers:
      return "a worker with a near deadline may need its room";
    case ReasonToStay::suspect:
      return "a worker on it is suspect, and may return with its data";
    case ReasonToStay::parking:
      return "it carries a parking worker";
    case ReasonToStay::coordinator:
      return "the coordinator runs on it";
  }
  return fmt::format("the target is {}", target_.value());
}

std::string Why::progress(const Member& leaver) const {
  const Drain& drain = view_.drains.at(leaver.id);
  const UnsafeObjects unsafe = view_.copies.unsafe_on(leaver.id);
  std::string doing = "is being checked for the last time";
  if (leaver.suspect()) {
    doing = "is suspect, and may be draining alone";
  } else if (drain.phase == Phase::holding) {
    doing = "holds its data after a notice from " + drain.source;
  } else if (drain.outlook.bytes_without_room > 0) {
    doing = "waits for room for " + format_size(drain.outlook.bytes_without_room);
  } else if (unsafe.objects > 0) {
    doing = "has yet to send " + amount(unsafe.bytes, unsafe.objects);
  } else if (leaver.tasks > 0) {
    doing = "waits for its tasks";
  } else if (!leaver.kept_up_by.empty()) {
    doing = "waits for " + leaver.kept_up_by;
  } else if (leaver.readers > 0) {
    doing = "waits for its readers";
  } else if (leaver.runs_service) {
    doing = "runs a service";
  } else if (leaver.awaits_spares && view_.copies.protects()) {
    doing = "waits until its objects have two copies elsewhere";
  }
  std::string deadline = "no";
  if (drain.notices.deadline()) deadline = drain.notices.is_firm() ? "firm" : "assumed";
  const std::uint64_t safe = view_.copies.safe_bytes(leaver.id);
  return fmt::format("{} {} ({} deadline; {} of {} safe)", leaver.name, doing, deadline,
                     format_size(safe), format_size(std::max(safe, leaver.bytes)));
}

void Why::add_history(const Machine& machine, Lines& lines) const {
  lines.push_back(headline(machine));
  if (machine.managed()) {
    lines.push_back(fmt::format("  it was {}{}", machine.origin,
                                machine.pool.empty() ? "" : ", in pool " + machine.pool));
  }
  for (const Departure& departure : machine.departures) {
    if (departure.drain != 0) {
      add_drain(departure.drain, lines);
    } else {
      lines.push_back(fmt::format("  {} went without notice, holding {}", departure.worker,
                                  amount(departure.bytes, departure.objects)));
    }
  }
  for (const WorkerId worker : machine.workers) {
    const Member& member = view_.members.at(worker);
    if (member.leaving) {
      add_drain(view_.drains.at(worker).id, lines);
    } else {
      lines.push_back(fmt::format("  {} {} {}", member.name,
                                  member.suspect() ? "is suspect, and held" : "holds",
                                  amount(member.bytes, member.objects)));
    }
  }
}

void Why::add_drain(DrainId drain, Lines& lines) const {
  const auto found = find_report(view_, drain);
  if (!found)
    return lines.push_back(fmt::format("  the report of drain {} is no longer kept", drain));
  const DrainReport& report = *found;
  std::string places;
  for (const auto& [receiver, bytes] : report.sent_to) {
    add_to_list(places, fmt::format("{} to {}", format_size(bytes), receiver));
  }
  if (report.outcome == DrainOutcome::running && report.copied_early_bytes > 0) {
    add_to_list(places, format_size(report.copied_early_bytes) + " of early copies");
  }
  std::string loss = report.outcome == DrainOutcome::running ? " so far" : ", and lost nothing";
  const bool is_open = view_.reports.is_open(drain);
  if (report.outcome == DrainOutcome::partial) {
    loss = fmt::format(", and {} {}: {}", is_open ? "is past its deadline with" : "lost",
                       amount(report.lost_bytes, report.lost_objects), report.lost_because);
  }
  lines.push_back(fmt::format("  {} had notice from {} (drain {}), has sent {}{}", report.worker,
                              report.source, report.id, places.empty() ? "nothing" : places, loss));
  if (is_open) add_keys("not saved", report.lost_keys, lines);
}

void Why::add_losses(const std::string& worker, Lines& lines) const {
  for (const Loss& loss : view_.losses.of_worker(worker)) {
    lines.push_back(describe_loss(loss, unix_now()));
    add_keys("lost", loss.lost_keys, lines);
  }
}

double Why::unix_now() const { return view_.context.unix_time(view_.context.now()); }

std::string Why::since(TimePoint time) const { return format_duration(view_.context.now() - time); }

}  // namespace sluice::core
