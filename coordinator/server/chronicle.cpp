#include "coordinator/server/chronicle.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/format.h"
#include "coordinator/core/machines/why.h"
#include "coordinator/server/clock.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

// Time for the workers to find a restarted coordinator.
constexpr Duration kRejoinTime = 5s;
constexpr std::size_t kKeysInStatus = 100;
constexpr std::size_t kEndedKept = 1000;
constexpr std::size_t kMissingKept = 1'000'000;

double unix_now() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

bool is_running(const DrainReport& report) { return report.outcome == DrainOutcome::running; }

}  // namespace

Chronicle::Chronicle(const CoordinatorOptions& options, const core::Core& core,
                     PersistentState& archive, const Tombstones& tombstones)
    : log_(options.log),
      record_(options),
      on_report_(options.on_report),
      core_(core),
      archive_(archive),
      tombstones_(tombstones) {
  for (PersistentState::Drain& drain : archive_.drains()) reopen(std::move(drain));
}

void Chronicle::reopen(PersistentState::Drain drain) {
  Account& account = accounts_[drain.report.id];
  account = {std::move(drain.report), drain.process};
  DrainReport& report = account.report;
  if (drain.stock) miss(account, *drain.stock);
  if (!is_running(report)) return;

  // The workers will say again what they got from it.
  report.saved_bytes = 0;
  report.sent_to.clear();
  account.listed = drain.stock.has_value();
  const double time_left = std::max(0.0, report.deadline.value_or(0) - unix_now());
  account.open_until = now() + from_seconds(time_left) + kRejoinTime;
}

void Chronicle::opened(DrainId drain, WorkerId process,
                       const std::function<std::vector<ObjectInfo>()>& stock) {
  if (!processes_.try_emplace(drain, process).second) return;
  for (auto& [id, account] : accounts_) {
    if (account.process != process || account.report.outcome == DrainOutcome::cancelled) continue;
    account.successor = drain;
    account.open_until.reset();
    continues_[drain] = id;
    log_(LogLevel::info, "drain {} goes on as {} in this log", id, drain);
    break;
  }
  const auto opening = report(public_id(drain));
  if (opening && archive_.has_journal()) archive_.open_drain(*opening, process, stock());
}

void Chronicle::listed(DrainId drain, const std::vector<ObjectInfo>& page) {
  archive_.add_stock(public_id(drain), page);
  if (continues_.contains(drain)) miss(accounts_.at(public_id(drain)), page);
}

void Chronicle::cut_off(DrainId drain, const std::vector<ObjectInfo>& unsaved) {
  cut_off_[drain] = unsaved;
}

void Chronicle::published(DrainId drain) {
  const DrainId id = public_id(drain);
  auto latest = report(id);
  const auto process = processes_.find(drain);
  if (!latest || process == processes_.end()) return;
  announce(*latest, process->second);
  // A leaver that is alive past its deadline has been reported, but goes on.
  if (latest->outcome == DrainOutcome::partial) return;
  archive_.erase_stock(id);
  processes_.erase(process);
  if (const auto found = accounts_.find(id); found != accounts_.end()) {
    forget_missing(found->second);
    found->second.report = std::move(*latest);
    found->second.successor.reset();
  }
}

DrainId Chronicle::public_id(DrainId drain) const {
  const auto found = continues_.find(drain);
  return found == continues_.end() ? drain : found->second;
}

void Chronicle::found(const ObjectInfo& object, WorkerId process, const std::string& name) {
  if (missed_by_.empty()) return;
  for (auto [it, end] = missed_by_.equal_range(object.version); it != end;) {
    Account& account = *it->second;
    if (account.process == process) {
      ++it;
      continue;
    }
    account.missing.erase(object.version);
    account.report.saved_bytes += object.size;
    account.report.sent_to[name] += object.size;
    account.corrected = true;
    it = missed_by_.erase(it);
  }
}

void Chronicle::stays(WorkerId process) {
  for (auto& [id, account] : accounts_) {
    if (account.process != process || account.report.outcome == DrainOutcome::cancelled) continue;
    forget_missing(account);
    account.report.outcome = DrainOutcome::cancelled;
    close(account);
  }
}

void Chronicle::take_over() {
  for (const auto& [drain, unsaved] : std::exchange(cut_off_, {})) {
    const DrainId id = public_id(drain);
    const auto process = processes_.extract(drain);
    auto last = report(id);
    if (!process || !last) continue;
    Account& account = accounts_[id];
    forget_missing(account);
    account = {std::move(*last), process.mapped()};
    miss(account, unsaved);
    // The core can only count what a leaver had not yet listed.
    std::vector<std::string>& keys = account.report.lost_keys;
    if (keys.size() < account.report.lost_objects && keys.size() < unsaved.size()) {
      keys.clear();
      for (const ObjectInfo& object : unsaved) keys.push_back(object.key);
    }
    archive_.erase_stock(id);
    archive_.add_stock(id, unsaved);
    archive_.put_report(account.report, account.process);
  }
}

void Chronicle::sweep() {
  for (auto& [id, account] : accounts_) {
    if (account.successor) continue;
    const bool whole = account.listed && account.missing.empty();
    if (account.open_until ? whole || now() >= *account.open_until : account.corrected) {
      close(account);
    }
  }
  trim();
}

void Chronicle::close(Account& account) {
  DrainReport& report = account.report;
  std::vector<ObjectInfo> lost;
  for (const auto& [version, object] : account.missing) {
    if (!account.open_until || !tombstones_.is_dead(object.key, version)) lost.push_back(object);
  }
  forget_missing(account);
  miss(account, lost);

  if (report.outcome != DrainOutcome::cancelled) {
    const bool whole = lost.empty() && account.listed;
    report.outcome = whole ? DrainOutcome::complete : DrainOutcome::partial;
  }
  if (report.outcome != DrainOutcome::partial) {
    report.lost_because.clear();
  } else if (account.open_until) {
    report.lost_because = account.listed
                              ? "the coordinator was restarted, and no worker has reported them"
                              : "the coordinator was restarted before it knew what the worker held";
  }
  report.finished_at = unix_now();
  report.remaining_bytes = report.lost_bytes = 0;
  report.lost_objects = lost.size();
  report.lost_keys.clear();
  for (const ObjectInfo& object : lost) {
    report.lost_bytes += object.size;
    report.lost_keys.push_back(object.key);
  }
  account.open_until.reset();
  account.corrected = false;

  record_(make_decision(
      lost.empty() ? LogLevel::info : LogLevel::error, {"corrected", report.worker, report.id},
      fmt::format("by now, {} saved {} and lost {}", report.worker, format_size(report.saved_bytes),
                  format_size(report.lost_bytes))));
  archive_.erase_stock(report.id);
  if (!lost.empty()) archive_.add_stock(report.id, lost);
  announce(report, account.process);
}

void Chronicle::announce(const DrainReport& report, WorkerId process) {
  // One that goes on past its deadline stays open in the journal.
  const bool goes_on =
      report.outcome == DrainOutcome::partial &&
      std::ranges::any_of(processes_, [&](const auto& entry) { return entry.second == process; });
  if (!goes_on) archive_.put_report(report, process);
  if (!on_report_) return;
  try {
    on_report_(report);
  } catch (const std::exception& error) {
    log_(LogLevel::error, "drain {}: on_report threw: {}", report.id, error.what());
  }
}

void Chronicle::miss(Account& account, const std::vector<ObjectInfo>& objects) {
  for (const ObjectInfo& object : objects) {
    if (account.missing.try_emplace(object.version, object).second) {
      missed_by_.emplace(object.version, &account);
    }
  }
}

void Chronicle::forget_missing(Account& account) {
  for (const auto& [version, object] : std::exchange(account.missing, {})) {
    const auto [first, last] = missed_by_.equal_range(version);
    missed_by_.erase(
        std::find_if(first, last, [&](const auto& entry) { return entry.second == &account; }));
  }
}

// The oldest reports can no longer be corrected, and then go.
void Chronicle::trim() {
  for (auto it = accounts_.begin(); it != accounts_.end();) {
    Account& account = it->second;
    const bool too_many = accounts_.size() > kEndedKept;
    if (!too_many && missed_by_.size() <= kMissingKept) break;
    const bool ended = !account.successor && !account.open_until;
    if (ended) {
      forget_missing(account);
      archive_.erase_stock(it->first);
      account.report.lost_keys.resize(std::min(account.report.lost_keys.size(), kKeysInStatus));
    }
    if (ended && too_many) {
      std::erase_if(continues_, [&](const auto& entry) { return entry.second == it->first; });
      it = accounts_.erase(it);
    } else {
      ++it;
    }
  }
}

DrainReport Chronicle::view(const Account& account, const DrainReport* successor,
                            std::size_t most_keys) const {
  const DrainReport& own = account.report;
  DrainReport report = successor != nullptr ? *successor : own;
  report.lost_keys.resize(std::min(report.lost_keys.size(), most_keys));
  if (successor != nullptr) {
    report.id = own.id;
    report.noticed_at = own.noticed_at;
    report.saved_bytes = own.saved_bytes;
    report.sent_to = own.sent_to;
    if (own.first_byte_at) report.first_byte_at = own.first_byte_at;
  } else if (account.open_until) {
    report.remaining_bytes = 0;
    for (const auto& [version, object] : account.missing) report.remaining_bytes += object.size;
  }
  return report;
}

Status Chronicle::status() const {
  Status status = core_.status();
  if (accounts_.empty()) return status;
  std::map<DrainId, DrainReport> reports;
  for (DrainReport& report : status.drains) reports[report.id] = std::move(report);
  for (const auto& [id, account] : accounts_) {
    const auto successor = reports.extract(account.successor.value_or(0));
    reports[id] = view(account, successor ? &successor.mapped() : nullptr, kKeysInStatus);
  }
  for (const auto& [drain, id] : continues_) reports.erase(drain);

  auto ended = static_cast<std::size_t>(
      std::ranges::count_if(reports, [](const auto& entry) { return !is_running(entry.second); }));
  status.drains.clear();
  for (auto& [id, report] : reports) {
    if (is_running(report) || ended-- <= kEndedKept) status.drains.push_back(std::move(report));
  }
  return status;
}

std::optional<DrainReport> Chronicle::report(DrainId id) const {
  const auto found = accounts_.find(id);
  if (found == accounts_.end()) return core_.report(id);
  const auto successor = core_.report(found->second.successor.value_or(0));
  return view(found->second, successor ? &*successor : nullptr, SIZE_MAX);
}

std::vector<std::string> Chronicle::why(const std::string& name) const {
  std::set<DrainId> told;
  auto lines = core_.why(name, [&](DrainId drain) {
    told.insert(public_id(drain));
    return report(public_id(drain));
  });
  const std::size_t of_this_run = lines.size();
  for (const auto& [id, account] : accounts_) {
    if (account.report.worker != name || told.contains(id)) continue;
    if (lines.size() == of_this_run) lines.push_back(name + " has drained earlier");
    if (const auto earlier = report(id)) core::Why::add_report(*earlier, lines);
  }
  return lines;
}

}  // namespace sluice::server
