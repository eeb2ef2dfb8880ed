#include "coordinator/server/requests.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "base/format.h"
#include "base/notices.h"
#include "base/overloaded.h"
#include "transfer/rpc/status_json.h"

namespace sluice::server {
namespace {

constexpr std::size_t kDocumentPartBytes = std::size_t{1} << 20U;
constexpr std::size_t kMostPostponed = 16'384;
// A client waits longer than this for an answer.
constexpr std::chrono::seconds kLongestWaitForSuspect{15};

template <typename... Kinds>
bool is_one_of(const control::Message& message) {
  return (std::holds_alternative<Kinds>(message) || ...);
}

Error no_such_key(const std::string& key) {
  return {Errc::not_found, fmt::format("no object has the key \"{}\"", printable(key))};
}

}  // namespace

void Requests::serve(Caller caller, const control::Message& request) {
  if (postponed_.size() < kMostPostponed && must_wait(caller, request, context_.now())) {
    return postponed_.push_back({caller, request, context_.now()});
  }
  find_and_answer(caller, request);
}

bool Requests::must_wait(Caller caller, const control::Message& request, TimePoint since) {
  if (context_.now() < postponed_until_) {
    return is_one_of<control::Locate, control::List, control::Remove, control::BeginPut,
                     control::Drain, control::Cancel>(request);
  }
  if (context_.now() - since >= kLongestWaitForSuspect) return false;
  const auto is_suspect = [&](const std::string& name) {
    return std::ranges::any_of(sessions_.all(), [&](const auto& entry) {
      return !entry.second.live() && (name.empty() || entry.second.name == name);
    });
  };
  if (const auto* cancel = std::get_if<control::Cancel>(&request))
    return is_suspect(cancel->worker);
  const auto* put = std::get_if<control::BeginPut>(&request);
  return put != nullptr && sessions_.on(caller.connection) == nullptr &&
         is_suspect(put->copies > 1 ? "" : put->worker) && !puts_.has_place(*put);
}

std::optional<control::Find> Requests::to_find(const control::Message& request) const {
  if (!own_stores_.any()) return {};
  if (const auto* in = std::get_if<control::Locate>(&request); in && !directory_.find(in->key)) {
    return control::Find{.keys = {in->key}};
  }
  if (const auto* in = std::get_if<control::Remove>(&request)) {
    return control::Find{.keys = {in->key}, .for_removal = true};
  }
  // A store has to be walked for a prefix, so only the first page of a listing asks.
  if (const auto* in = std::get_if<control::List>(&request); in && in->after.empty()) {
    return control::Find{.prefix = ""};
  }
  return {};
}

void Requests::find_and_answer(Caller caller, const control::Message& request) {
  std::optional<control::Find> objects = to_find(request);
  if (!objects) return answer(caller, request);
  own_stores_.find(caller.connection, std::move(*objects),
                   [this, caller, request](const std::optional<control::Failure>& failure) {
                     if (failure) return context_.answer(caller, *failure);
                     resume(caller, [&] { answer(caller, request); });
                   });
}

void Requests::resume(Caller caller, const std::function<void()>& carry_out) {
  try {
    carry_out();
  } catch (const Error& error) {
    context_.answer(caller, control::Failure{error.code(), error.what()});
  }
  context_.run_core();
}

void Requests::answer(Caller caller, const control::Message& request) {
  const ConnectionId from = caller.connection;
  const auto reply = [&](control::Message message) { context_.answer(caller, std::move(message)); };
  std::visit(
      Overloaded{
          [&](const control::BeginPut& in) { puts_.begin(caller, in); },
          [&](const control::EndPut& in) { puts_.end(caller, in); },
          [&](const control::Locate& in) { reply(locate(in.key)); },
          [&](const control::Remove& in) { remove(caller, in.key); },
          [&](const control::Held& in) {
            const Session* session = sessions_.on(from);
            if (session == nullptr)
              throw Error(Errc::protocol, "only a worker that has joined holds objects");
            copies_.on_held(session->id, in.objects);
            // More pages may follow.
            if (context_.now() < postponed_until_)
              postpone_until(context_.now() + std::chrono::milliseconds{250});
            reply(control::Done{});
          },
          [&](const control::List& in) { reply(list(in.after)); },
          [&](const control::Drain& in) { reply(drain(in)); },
          [&](const control::Cancel& in) { cancel(caller, in.worker); },
          [&](const control::Expect& in) {
            context_.post(core::Expected{in.count, in.in});
            reply(control::Done{});
          },
          [&](const control::Inspect& in) { reply(inspect(in)); },
          [&](const control::Scale& in) {
            reply(control::Scale{resize(core::Scaled{in.machines})});
          },
          [&](const control::Demand& in) {
            reply(control::Scale{resize(core::Demanded{in.tasks, in.tasks_per_machine})});
          },
          [&](const control::Why& in) { reply(begin_document(from, why(in.name))); },
          [&](const control::ReadStatus&) {
            reply(begin_document(from, to_json(context_.core().status())));
          },
          [&](const control::ReadReport& in) { reply(begin_document(from, report(in.drain))); },
          [&](const control::ReadMore&) { reply(continue_document(from)); },
          [](const auto&) {
            throw Error(Errc::protocol,
                        "the coordinator does not know this request; it may be too old");
          },
      },
      request);
}

void Requests::retry_postponed() {
  for (Postponed& waiting : std::exchange(postponed_, {})) {
    if (must_wait(waiting.caller, waiting.request, waiting.since)) {
      postponed_.push_back(std::move(waiting));
      continue;
    }
    resume(waiting.caller, [&] { find_and_answer(waiting.caller, waiting.request); });
  }
}

void Requests::forget(ConnectionId connection) {
  std::erase_if(postponed_,
                [&](const Postponed& one) { return one.caller.connection == connection; });
  documents_.erase(connection);
}

// A reader tries the holders in this order.
std::vector<const Session*> Requests::best_first(const std::vector<WorkerId>& holders) const {
  std::vector<const Session*> sessions;
  sessions.reserve(holders.size());
  for (const WorkerId holder : holders) sessions.push_back(&sessions_.at(holder));
  std::ranges::sort(sessions, {}, [&](const Session* one) {
    return std::tuple(!one->live(), context_.core().open_drain(one->id), one->parking, one->id);
  });
  return sessions;
}

control::Location Requests::locate(const std::string& key) const {
  const auto record = directory_.find(key);
  if (!record && directory_.was_lost(key)) {
    throw Error(Errc::not_found,
                fmt::format("\"{}\" was lost with the last worker that held it", printable(key)));
  }
  if (!record) throw no_such_key(key);

  control::Location location{record->object.version};
  for (const Session* holder : best_first(record->holders)) {
    if (holder->address.port != 0) location.holders.push_back(holder->address);
  }
  return location;
}

// A removal is answered only when no crash of a single process can bring the key back, and when a
// new fleet would not find it in the bucket.
void Requests::remove(Caller caller, const std::string& key) {
  const auto record = directory_.find(key);
  const bool exists = record || directory_.was_lost(key);
  // A worker that has not returned since a restart may have a key that is unknown here.
  const std::uint64_t floor = exists ? writes_.next_version() : writes_.first_version();
  const bool awaits_bucket = bucket_.retire(key, floor, true);
  control::Message outcome = control::Done{};
  if (directory_.remove(key, floor)) {
    writes_.overtake(key);
    copies_.publish();
  } else {
    tombstones_.add(key, floor);
    outcome = control::Failure{Errc::not_found, no_such_key(key).what()};
  }

  // A failure replaces the answer, which goes once each of the waits has ended.
  const auto waits =
      std::make_shared<std::pair<int, control::Message>>(awaits_bucket ? 2 : 1, outcome);
  const auto end_wait = [this, caller, key, waits](const char* risk, const std::string& error) {
    auto& [open, answer] = *waits;
    if (!error.empty()) {
      answer = control::Failure{
          Errc::io, fmt::format("\"{}\" may come back {}: {}", printable(key), risk, error)};
    }
    if (--open == 0) context_.answer(caller, answer);
  };
  when_erased(record.value_or(Directory::Record{}).holders,
              std::bind_front(end_wait, "after a restart, as its removal is not in the journal"));
  if (!awaits_bucket) return;
  bucket_.when_retired(
      std::bind_front(end_wait, "in a new fleet, as its removal is not in the bucket yet"));
}

// If a holder cannot be told now, only the journal can keep the key from coming back.
void Requests::when_erased(const std::vector<WorkerId>& holders,
                           std::function<void(const std::string&)> then) {
  const auto finish = [this, then = std::move(then)](bool is_erased) {
    is_erased ? then({}) : state_.when_durable(then);
  };
  const auto sessions = best_first(holders);
  const auto is_disk = [](const Session* one) { return one->parking && !one->bucket; };
  const auto disks = std::ranges::count_if(sessions, is_disk);
  if (sessions.empty() || !sessions.back()->live() || disks > 1) return finish(false);
  if (disks == 0) return finish(true);
  sessions_.sync(*sessions_.find((*std::ranges::find_if(sessions, is_disk))->id), finish);
}

control::Listing Requests::list(const std::string& after) const {
  control::Listing listing;
  for (Directory::Record& record : directory_.list(after, control::kPageObjects)) {
    ListedObject& listed = listing.objects.emplace_back(ListedObject{std::move(record.object)});
    for (const Session* holder : best_first(record.holders)) listed.workers.push_back(holder->name);
  }
  return listing;
}

control::Drains Requests::drain(const control::Drain& request) {
  std::vector<WorkerId> workers;
  workers.reserve(request.workers.size());
  for (const std::string& name : request.workers) {
    const Session& session = sessions_.named(name);
    if (session.bucket && request.within) {
      throw Error(Errc::refused, "the bucket is not about to go, so its drain takes no deadline");
    }
    workers.push_back(session.id);
  }

  // Nothing moves before a worker has answered its Sync, so all are leavers by then.
  for (const WorkerId id : workers) {
    context_.post(core::Noticed{
        id, {.source = kOperatorSource, .time_left = request.within, .firm = request.firm}});
  }
  context_.run_core();

  control::Drains drains;
  for (const WorkerId id : workers) drains.ids.push_back(context_.core().open_drain(id).value());
  return drains;
}

void Requests::cancel(Caller caller, const std::string& name) {
  Session& session = *sessions_.find(sessions_.named(name).id);
  if (!session.live()) throw Error(Errc::unreachable, fmt::format("worker {} is suspect", name));
  std::vector<std::string> sources = context_.core().notice_sources(session.id);
  if (sources.empty()) throw Error(Errc::refused, fmt::format("worker {} is not leaving", name));

  const bool withdrawn = std::erase(sources, kOperatorSource) > 0;
  if (withdrawn) context_.post(core::NoticeWithdrawn{session.id, kOperatorSource});
  if (!sources.empty()) {
    throw Error(Errc::refused,
                fmt::format("{}worker {} still has a notice from \"{}\", which only that source "
                            "can withdraw",
                            withdrawn ? "the operator's drain is withdrawn, but " : "", name,
                            sources.front()));
  }
  context_.run_core();
  // The worker may be draining alone, and stays only once it has heard.
  sessions_.sync(session, [this, caller, name](bool confirmed) {
    if (confirmed) return context_.answer(caller, control::Done{});
    context_.answer(
        caller,
        control::Failure{
            Errc::unreachable,
            fmt::format("worker {} has not confirmed that it stays, and may leave by itself",
                        name)});
  });
}

control::Inspection Requests::inspect(const control::Inspect& request) const {
  const Policy& policy = context_.core().policy();
  control::Inspection inspection{.margin = policy.margin,
                                 .safety_factor = policy.safety_factor,
                                 .max_bandwidth = policy.max_bandwidth,
                                 .bucket = bucket_.address()};
  for (const std::string& name : request.workers) {
    inspection.addresses.push_back(sessions_.named(name).address);
  }
  return inspection;
}

std::uint32_t Requests::resize(core::Event event) {
  if (!context_.core().target()) {
    throw Error(Errc::refused,
                "the coordinator has no provider, so it cannot launch or end machines");
  }
  context_.post(std::move(event));
  context_.run_core();
  return *context_.core().target();
}

std::string Requests::why(const std::string& name) const {
  std::string text;
  for (const std::string& line : context_.core().why(name)) text += printable(line) + '\n';
  if (!text.empty()) return text;
  throw Error(Errc::not_found,
              fmt::format("no worker or machine is named \"{}\"", printable(name)));
}

std::string Requests::report(DrainId drain) const {
  const auto found = context_.core().report(drain);
  if (!found) throw Error(Errc::not_found, fmt::format("there is no report of drain {}", drain));
  return control::report_to_json(*found);
}

control::Document Requests::begin_document(ConnectionId reader, std::string text) {
  documents_[reader] = {std::move(text)};
  return continue_document(reader);
}

control::Document Requests::continue_document(ConnectionId reader) {
  const auto found = documents_.find(reader);
  if (found == documents_.end()) throw Error(Errc::protocol, "there is no more to read");
  auto& [text, sent] = found->second;
  control::Document document{text.substr(sent, kDocumentPartBytes)};
  sent += document.part.size();
  document.more = sent < text.size();
  if (!document.more) documents_.erase(found);
  return document;
}

}  // namespace sluice::server
