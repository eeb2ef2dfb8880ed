#include "tests/transcripts/player.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <ranges>
#include <sstream>
#include <stdexcept>
#include <utility>

#include <fmt/format.h>

#include "base/check.h"
#include "base/format.h"
#include "base/units.h"

namespace sluice::core {
namespace {

using namespace std::chrono_literals;

constexpr const char* kSource = "platform";
constexpr std::array kStates{"running", "holding", "draining"};
constexpr std::array kOutcomes{"running", "complete", "partial", "cancelled"};

std::string after(char separator, const std::string& word) {
  return word.substr(word.find(separator) + 1);
}

std::string keys_of(const std::vector<ObjectRef>& objects) {
  std::multiset<std::string> keys;
  for (const ObjectRef& object : objects) keys.insert(object.key);
  return fmt::to_string(fmt::join(keys, ","));
}

std::string describe(const DrainReport& report) {
  std::string line = fmt::format("report {} drain={} {}", report.worker, report.id,
                                 kOutcomes.at(static_cast<std::size_t>(report.outcome)));
  for (const auto& [to, bytes] : report.sent_to) {
    line += fmt::format(", {} on {}", format_size(bytes), to);
  }
  if (report.remaining_bytes > 0) line += ", " + format_size(report.remaining_bytes) + " to go";
  if (report.copied_early_bytes > 0)
    line += ", " + format_size(report.copied_early_bytes) + " copied early";
  for (const std::string& key : report.lost_keys) line += ", lost " + key;
  return line;
}

}  // namespace

void Player::play(const std::string& line) {
  std::istringstream stream(line);
  const Words words{std::istream_iterator<std::string>(stream), {}};
  const std::string& verb = words.at(0);
  const auto worker = [&]() -> Worker& { return named(words.at(1)); };
  const auto send = [&] { return sends_.at(parse_count(words.at(1)) - 1); };

  if (verb == "join") {
    join(words);
  } else if (verb == "store") {
    for (const std::string& word : std::views::drop(words, 2)) store(worker(), word);
  } else if (verb == "tasks") {
    worker().tasks = parse_count(words.at(2));
    report_usage(worker());
  } else if (verb == "notice") {
    notice(worker(), words);
  } else if (verb == "withdraw") {
    worker().has_notice = false;
    if (worker().responds()) events_.emplace_back(NoticeWithdrawn{worker().id(), kSource});
  } else if (verb == "arrive") {
    arrive(send());
  } else if (verb == "fail") {
    events_.emplace_back(SendFailed{send().id, "connection refused"});
  } else if (verb == "mute") {
    worker().mute = true;
  } else if (verb == "disconnect") {
    worker().connected = false;
    events_.emplace_back(Disconnected{worker().id(), "reset"});
  } else if (verb == "resume") {
    resume(worker());
  } else if (verb == "die") {
    remove(worker());
    events_.emplace_back(WorkerLost{worker().id()});
  } else if (verb == "wait") {
    wait(parse_duration(words.at(1)));
  } else if (verb == "pause") {
    // In the worst order, the host's timer comes before anything that the workers have sent.
    now_ += parse_duration(words.at(1));
    events_.emplace_back(Tick{});
  } else if (verb == "restart") {
    restart();
  } else if (verb == "report") {
    const std::vector<DrainReport> drains = core_->status().drains;
    const auto latest =
        std::ranges::find(drains.rbegin(), drains.rend(), words.at(1), &DrainReport::worker);
    say(latest == drains.rend() ? "no report" : describe(*latest));
  } else {
    throw std::invalid_argument("there is no such event");
  }
  run();
}

std::string Player::take_answer() {
  return answer_.empty() ? "nothing\n" : std::exchange(answer_, {});
}

void Player::join(const Words& words) {
  Worker& worker = workers_.emplace_back();
  worker.joined = {.worker = workers_.size(), .name = words.at(1), .memory = parse_size("1GB")};
  Words objects;
  for (const std::string& word : std::views::drop(words, 2)) {
    if (word == "parking") {
      worker.joined.parking = true;
    } else if (word.starts_with("memory=")) {
      worker.joined.memory = parse_size(after('=', word));
    } else {
      objects.push_back(word);
    }
  }
  events_.emplace_back(worker.joined);
  for (const std::string& word : objects) store(worker, word);
}

void Player::store(Worker& worker, const std::string& key_and_size) {
  const std::string key = key_and_size.substr(0, key_and_size.find(':'));
  for (auto& [version, older] : objects_) {
    if (older.info.key != key) continue;
    for (const WorkerId holder : std::exchange(older.holders, {})) at(holder).copies.erase(version);
  }
  const std::uint64_t version = objects_.size() + 1;
  objects_[version] = {{key, version, parse_size(after(':', key_and_size))}, {worker.id()}};
  worker.copies.insert(version);
  report_holders(objects_[version]);
  report_usage(worker);
}

void Player::notice(Worker& worker, const Words& words) {
  worker.has_notice = true;
  worker.firm = words.back() != "assumed";
  worker.deadline.reset();
  if (words.size() > 2) worker.deadline = now_ + parse_duration(after('=', words[2]));
  if (worker.responds()) events_.emplace_back(Noticed{worker.id(), notice_of(worker)});
}

Notice Player::notice_of(const Worker& worker) const {
  return {.source = kSource,
          .time_left = worker.deadline ? std::optional(*worker.deadline - now_) : std::nullopt,
          .firm = worker.firm};
}

// The core hears even of what a worker that is no member says, as it may from a host that is late.
void Player::arrive(const Send& send) {
  Worker& receiver = at(send.to);
  for (const ObjectRef& sent : send.objects) {
    Object& object = objects_.at(sent.version);
    const bool is_current = !object.holders.empty();
    if (is_current) receiver.copies.insert(sent.version);
    if (receiver.member && !receiver.responds()) continue;
    if (is_current && receiver.member) object.holders.insert(send.to);
    CopiesReported report{{object.holders.begin(), object.holders.end()}, {object.info}};
    report.holders.push_back(send.to);
    events_.emplace_back(std::move(report));
  }
  if (receiver.responds()) report_usage(receiver);
}

void Player::resume(Worker& worker) {
  worker.member = worker.connected = worker.joined.returning = true;
  worker.mute = false;
  events_.emplace_back(worker.joined);
  events_.emplace_back(Heard{worker.id()});
  run();
  if (!worker.member) return;

  ObjectsFound found{worker.id()};
  for (const std::uint64_t version : worker.copies) {
    Object& object = objects_.at(version);
    if (object.holders.empty()) found.objects.push_back(object.info);
    object.holders.insert(worker.id());
  }
  report_copies(worker);
  events_.emplace_back(std::move(found));
  report_usage(worker);
  Resumed resumed{worker.id()};
  if (worker.has_notice) resumed.own.push_back(notice_of(worker));
  events_.emplace_back(std::move(resumed));
}

void Player::wait(Duration time) {
  const TimePoint until = now_ + time;
  for (TimePoint next; (next = std::min(beat_at_, wake_at_.value_or(beat_at_))) <= until; run()) {
    now_ = std::max(now_, next);
    events_.emplace_back(Tick{});
    if (now_ < beat_at_) continue;
    beat_at_ = now_ + 1s;
    for (const Worker& worker : workers_) {
      if (worker.responds()) events_.emplace_back(Heard{worker.id()});
    }
  }
  now_ = until;
}

void Player::restart() {
  first_command_ += 1'000'000;
  core_ = std::make_unique<Core>(Options{.solo_drains = true,
                                         .single_copy = true,
                                         .last_command = first_command_,
                                         .ledger = {.leases = true}});
  DrainsRestored restored;
  std::set<WorkerId> leavers;
  for (const auto& [id, record] : journal_) {
    restored.drains.push_back(record);
    if (record.report.outcome == DrainOutcome::running) leavers.insert(record.worker);
  }
  for (Worker& worker : workers_) {
    worker.connected = false;
    if (!leavers.contains(worker.id())) remove(worker);
  }
  events_.emplace_back(std::move(restored));
  run();
}

void Player::remove(Worker& worker) {
  worker.member = false;
  for (auto& [version, object] : objects_) object.holders.erase(worker.id());
}

void Player::report_holders(const Object& object) {
  events_.emplace_back(
      CopiesReported{{object.holders.begin(), object.holders.end()}, {object.info}});
}

void Player::report_copies(const Worker& worker) {
  for (const auto& [version, object] : objects_) {
    if (object.holders.contains(worker.id())) report_holders(object);
  }
}

void Player::report_usage(const Worker& worker) {
  Usage usage{.worker = worker.id(), .objects = worker.copies.size(), .tasks = worker.tasks};
  for (const std::uint64_t version : worker.copies) usage.bytes += objects_.at(version).info.size;
  events_.emplace_back(std::move(usage));
}

void Player::run() {
  for (; !events_.empty(); events_.pop_front()) {
    const Step step = core_->step(events_.front(), now_);
    wake_at_ = step.wake_at;
    SLUICE_CHECK(wake_at_.value_or(now_) >= now_);
    for (const Command& command : step.commands) {
      std::visit([this](const auto& kind) { obey(kind); }, command);
    }
    check_status();
  }
}

void Player::check_status() const {
  const Status status = core_->status();
  std::set<std::string> leavers;
  for (const DrainReport& drain : status.drains) {
    if (drain.outcome == DrainOutcome::running) SLUICE_CHECK(leavers.insert(drain.worker).second);
    SLUICE_CHECK(drain.lost_objects == drain.lost_keys.size());
  }
  for (const WorkerStatus& worker : status.workers) {
    SLUICE_CHECK(worker.bytes <= worker.memory);
    SLUICE_CHECK(worker.state != WorkerState::running || !leavers.contains(worker.name));
  }
}

void Player::obey(const Refuse& command) {
  say(fmt::format("refuse {}: {}", name(command.worker), command.reason));
  remove(at(command.worker));
}

void Player::obey(const SetState& command) {
  Worker& worker = at(command.worker);
  SLUICE_CHECK(worker.state != WorkerState::draining || command.state != WorkerState::holding);
  if (!worker.connected) return;
  worker.state = command.state;
  say(fmt::format("set-state {} {}", worker.joined.name,
                  kStates.at(static_cast<std::size_t>(command.state))));
}

void Player::obey(const Admit& command) {
  if (!at(command.worker).connected) return;
  if (!command.admission.open) say("stop-admitting " + name(command.worker));
  if (command.admission == Admission{}) say("admit " + name(command.worker));
}

void Player::obey(const Sync& command) {
  if (at(command.worker).responds()) events_.emplace_back(Synced{command.id, command.worker});
}

void Player::obey(const Probe& command) {
  if (!at(command.from).responds()) return;
  events_.emplace_back(Probed{command.id, ProbeResult{.bulk = {40'000'000, 1, 40ms}}});
}

void Player::obey(const Send& command) {
  for (const WorkerId end : {command.from, command.to}) {
    SLUICE_CHECK(at(end).member && at(end).connected);
  }
  for (const ObjectRef& object : command.objects) {
    const std::set<WorkerId>& holders = objects_.at(object.version).holders;
    SLUICE_CHECK(holders.contains(command.from) && !holders.contains(command.to));
  }
  sends_.push_back(command);
  say(fmt::format("copy {} {}->{} send={}", keys_of(command.objects), name(command.from),
                  name(command.to), sends_.size()));
}

void Player::obey(const Abort& command) {
  const auto send = std::ranges::find(sends_, command.send, &Send::id);
  SLUICE_CHECK(send != sends_.end());
  say(fmt::format("abort send={}", send - sends_.begin() + 1));
}

// Only a copy whose object is safe on a worker that has no notice, heard of or not, may be dropped.
void Player::obey(const DropCopies& command) {
  say(fmt::format("drop {} from {}", keys_of(command.objects), name(command.worker)));
  for (const ObjectRef& dropped : command.objects) {
    Object& object = objects_.at(dropped.version);
    object.holders.erase(command.worker);
    at(command.worker).copies.erase(dropped.version);
    SLUICE_CHECK(std::ranges::any_of(
        object.holders, [&](WorkerId id) { return at(id).responds() && !at(id).has_notice; }));
    report_holders(object);
  }
  report_usage(at(command.worker));
}

void Player::obey(const Release& command) {
  say("release " + name(command.worker));
  remove(at(command.worker));
  for (const std::uint64_t version : at(command.worker).copies) {
    SLUICE_CHECK(!objects_.at(version).holders.empty());
  }
}

void Player::obey(const Publish& command) {
  const DrainReport report = core_->report(command.drain).value();
  say(describe(report));
  const Worker& leaver = named(report.worker);
  for (const std::uint64_t version : leaver.copies) {
    const Object& object = objects_.at(version);
    const bool is_called_lost = std::ranges::count(report.lost_keys, object.info.key) > 0;
    const bool is_elsewhere = object.holders.size() > object.holders.count(leaver.id());
    SLUICE_CHECK(report.outcome == DrainOutcome::cancelled || is_called_lost != is_elsewhere);
  }
}

void Player::obey(const Note& command) {
  if (command.level >= LogLevel::warning) say("log " + command.kind + " " + command.subject);
}

void Player::obey(const ReportTasks& command) {
  say(fmt::format("lost-tasks {} count={}", command.tasks.worker, command.tasks.count));
}

Player::Worker& Player::named(const std::string& name) {
  for (Worker& worker : workers_) {
    if (worker.joined.name == name) return worker;
  }
  throw std::invalid_argument("no worker is named " + name);
}

}  // namespace sluice::core
