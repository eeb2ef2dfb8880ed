#include "coordinator/server/requests.h"

#include <optional>
#include <utility>

#include "base/format.h"
#include "base/overloaded.h"
#include "coordinator/server/clock.h"
#include "transfer/rpc/status_json.h"

namespace sluice::server {
namespace {

constexpr const char* kOperator = "operator";
constexpr std::size_t kDocumentPartBytes = std::size_t{1} << 20U;

constexpr std::size_t kMostPostponed = 16'384;

template <typename... Kinds>
bool is_one_of(const control::Message& message) {
  return (std::holds_alternative<Kinds>(message) || ...);
}

Error no_such_key(const std::string& key) {
  return {Errc::not_found, fmt::format("no object has the key \"{}\"", printable(key))};
}

}  // namespace

Requests::Requests(Connections& connections, CoreHost& host, Directory& directory, Writes& writes,
                   Members& members, Chronicle& chronicle, PersistentState& archive)
    : connections_(connections),
      host_(host),
      directory_(directory),
      writes_(writes),
      members_(members),
      chronicle_(chronicle),
      archive_(archive) {}

void Requests::serve(Caller caller, const control::Message& request) {
  if (now() < postponed_until_ && postponed_.size() < kMostPostponed &&
      is_one_of<control::Locate, control::List, control::Remove, control::BeginPut, control::Drain,
                control::Cancel>(request)) {
    postponed_.emplace_back(caller, request);
    return;
  }
  const ConnectionId from = caller.connection;
  const auto answer = [&](const control::Message& message) {
    connections_.answer(caller, message);
  };
  std::visit(
      Overloaded{
          [&](const control::Join& in) { members_.join(caller, in); },
          [&](const control::BeginPut& in) { answer(begin_put(from, in)); },
          [&](const control::EndPut& in) { end_put(caller, in); },
          [&](const control::Locate& in) { answer(locate(in.key)); },
          [&](const control::Remove& in) { remove(caller, in.key); },
          [&](const control::Held& in) {
            members_.restore(from, in);
            // More pages may follow.
            if (now() < postponed_until_) postpone_until(now() + std::chrono::milliseconds{250});
            answer(control::Done{});
          },
          [&](const control::List& in) { answer(list(in.after)); },
          [&](const control::Drain& in) { answer(drain(in)); },
          [&](const control::Cancel& in) {
            cancel(in.worker);
            answer(control::Done{});
          },
          [&](const control::Expect& in) {
            host_.post(core::Expected{in.count, in.in});
            answer(control::Done{});
          },
          [&](const control::Inspect& in) { answer(inspect(in)); },
          [&](const control::Scale& in) {
            answer(control::Scale{resize(core::Scaled{in.machines})});
          },
          [&](const control::Demand& in) {
            answer(control::Scale{resize(core::Demanded{in.tasks, in.tasks_per_machine})});
          },
          [&](const control::Why& in) { answer(begin_document(from, why(in.name))); },
          [&](const control::ReadStatus&) {
            answer(begin_document(from, to_json(chronicle_.status())));
          },
          [&](const control::ReadReport& in) { answer(begin_document(from, report(in.drain))); },
          [&](const control::ReadMore&) { answer(continue_document(from)); },
          [](const auto&) {
            throw Error(Errc::protocol,
                        "the coordinator does not know this request; it may be too old");
          },
      },
      request);
}

void Requests::resume() {
  if (now() < postponed_until_) return;
  for (const auto& [caller, request] : std::exchange(postponed_, {})) {
    try {
      serve(caller, request);
    } catch (const Error& error) {
      connections_.answer(caller, control::Failure{error.code(), error.what()});
    }
    host_.run();
  }
}

void Requests::forget(ConnectionId connection) {
  std::erase_if(postponed_,
                [&](const auto& entry) { return entry.first.connection == connection; });
  documents_.erase(connection);
  for (const Write* write : writes_.by_writer(connection)) abandon(*write);
}

WorkerId Requests::place(const control::BeginPut& put) const {
  std::optional<WorkerId> only;
  if (!put.worker.empty()) only = members_.named(put.worker).id;
  if (const auto worker = host_.core().place(put.size, only)) return *worker;

  const auto failure = [&](Errc code, const std::string& cause) {
    return Error(code, fmt::format("cannot store \"{}\" ({}): {}", printable(put.key),
                                   format_size(put.size), cause));
  };
  if (members_.empty()) throw failure(Errc::no_room, "no worker has joined the fleet");
  if (!only) throw failure(Errc::no_room, "no worker that stays has room for it");
  if (members_.at(*only).parking) {
    throw failure(Errc::refused, fmt::format("worker {} only parks", put.worker));
  }
  if (host_.core().open_drain(*only)) {
    throw failure(Errc::refused, fmt::format("worker {} is leaving", put.worker));
  }
  throw failure(Errc::no_room, fmt::format("worker {} has no room for it", put.worker));
}

control::Placement Requests::begin_put(ConnectionId writer, const control::BeginPut& put) {
  // A task's result stays where it was made, even on a leaver. The store there guards the room.
  const Member* const own = members_.on(writer);
  const Member& worker = own != nullptr ? *own : members_.at(place(put));
  const Write& write = writes_.begin({put.key, 0, put.size, put.recompute}, worker.id, writer);
  members_.report_usage(worker.id);
  return {write.object.version, worker.address};
}

void Requests::end_put(Caller caller, const control::EndPut& end) {
  Write* const write = writes_.find(end.version);
  if (write == nullptr || write->writer != caller.connection) {
    throw Error(Errc::protocol, "this connection has begun no such put");
  }
  if (end.sent) {
    write->waiting = caller.request;
    members_.settle(*write);
  } else {
    abandon(*write);
    connections_.answer(caller, control::Done{});
  }
}

void Requests::abandon(const Write& write) {
  const WorkerId worker = write.worker;
  writes_.end(write.object.version);
  members_.report_usage(worker);
}

control::Location Requests::locate(const std::string& key) const {
  const auto record = directory_.find(key);
  if (!record && directory_.was_lost(key)) {
    throw Error(Errc::not_found,
                fmt::format("\"{}\" was lost with the last worker that held it", printable(key)));
  }
  if (!record) throw no_such_key(key);

  control::Location location{record->object.version};
  for (const WorkerId holder : record->holders) {
    location.holders.push_back(members_.at(holder).address);
  }
  return location;
}

void Requests::remove(Caller caller, const std::string& key) {
  const auto record = directory_.find(key).value_or(Directory::Record{});
  Directory::Changes changes;
  if (!directory_.remove(key, changes, writes_.next_version())) {
    // A worker that has not returned since a restart may have it.
    directory_.tombstones().add(key, writes_.first_version());
    throw no_such_key(key);
  }
  // With its holder away, only the journal can keep the key from coming back.
  if (record.holders.empty()) archive_.commit();
  writes_.overtake(key);
  members_.publish(std::move(changes));
  members_.confirm_removal(caller, record.holders);
}

control::Listing Requests::list(const std::string& after) const {
  control::Listing listing;
  for (Directory::Record& record : directory_.list(after, control::kPageObjects)) {
    ListedObject& listed = listing.objects.emplace_back(ListedObject{std::move(record.object)});
    for (const WorkerId holder : record.holders) listed.workers.push_back(members_.at(holder).name);
  }
  return listing;
}

control::Drains Requests::drain(const control::Drain& request) {
  std::vector<WorkerId> workers;
  workers.reserve(request.workers.size());
  for (const std::string& name : request.workers) workers.push_back(members_.named(name).id);

  // Nothing moves before a worker has answered its TakeStock, so all are leavers by then.
  for (const WorkerId id : workers) host_.post(core::Noticed{id, {kOperator, request.within}});
  host_.run();

  control::Drains drains;
  for (const WorkerId worker : workers) {
    const auto id = host_.core().open_drain(worker);
    if (!id) throw Error(Errc::refused, "a drain could not be opened; see the coordinator's log");
    drains.ids.push_back(chronicle_.public_id(*id));
  }
  return drains;
}

void Requests::cancel(const std::string& name) {
  const WorkerId worker = members_.named(name).id;
  std::vector<std::string> sources = host_.core().notice_sources(worker);
  if (sources.empty()) throw Error(Errc::refused, fmt::format("worker {} is not leaving", name));

  const bool withdrawn = std::erase(sources, kOperator) > 0;
  if (withdrawn) host_.post(core::NoticeWithdrawn{worker, kOperator});
  if (sources.empty()) return;
  throw Error(Errc::refused,
              fmt::format("{}worker {} still has a notice from \"{}\", which only that source can "
                          "withdraw",
                          withdrawn ? "the operator's drain is withdrawn, but " : "", name,
                          sources.front()));
}

control::Inspection Requests::inspect(const control::Inspect& request) const {
  const Policy& policy = host_.core().policy();
  control::Inspection inspection{.margin = policy.margin,
                                 .safety_factor = policy.safety_factor,
                                 .max_bandwidth = policy.max_bandwidth};
  for (const std::string& name : request.workers) {
    inspection.addresses.push_back(members_.named(name).address);
  }
  return inspection;
}

std::uint32_t Requests::resize(core::Event event) {
  if (!host_.core().target()) {
    throw Error(Errc::refused,
                "the coordinator has no provider, so it cannot launch or end machines");
  }
  host_.post(std::move(event));
  host_.run();
  return *host_.core().target();
}

std::string Requests::why(const std::string& name) const {
  std::string text;
  for (const std::string& line : chronicle_.why(name)) text += printable(line) + '\n';
  if (!text.empty()) return text;
  throw Error(Errc::not_found,
              fmt::format("no worker or machine is named \"{}\"", printable(name)));
}

std::string Requests::report(DrainId drain) const {
  const auto found = chronicle_.report(drain);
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
