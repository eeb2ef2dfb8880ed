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

}  // namespace

void Requests::serve(Caller caller, const control::Message& request) {
  if (postponed_.size() < kMostPostponed && must_wait(caller, request, context_.now())) {
    return postponed_.push_back({caller, request, context_.now()});
  }
  find_and_answer(caller, request);
}

bool Requests::must_wait(Caller caller, const control::Message& request, TimePoint since) {
  if (context_.now() < postponed_until_) {
    return is_one_of<control::Locate, control::LocateMany, control::Describe, control::List,
                     control::Remove, control::RemoveMany, control::BeginPut, control::BeginPutMany,
                     control::Drain, control::Cancel, control::ReadLosses, control::ForgetLosses>(
        request);
  }
  if (context_.now() - since >= kLongestWaitForSuspect) return false;
  if (is_one_of<control::ReadLosses, control::ForgetLosses>(request))
    return !roster_.awaited().empty();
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
  using Find = std::optional<control::Find>;
  const auto unknown = [&](std::vector<std::string> keys) -> Find {
    std::erase_if(keys, [&](const std::string& key) { return reads_.knows(key); });
    return keys.empty() ? Find{} : control::Find{.keys = std::move(keys)};
  };
  return std::visit(
      Overloaded{
          [&](const OneOf<control::Locate, control::Describe> auto& in) {
            return unknown({in.key});
          },
          [&](const control::LocateMany& in) { return unknown(in.keys); },
          [](const control::Remove& in) -> Find {
            return {{.keys = {in.key}, .for_removal = true}};
          },
          [](const control::RemoveMany& in) -> Find {
            return {{.keys = in.keys, .for_removal = true}};
          },
          // A store has to be walked for a prefix, so only the first page of a listing asks.
          [](const control::List& in) {
            return in.is_first || in.after.empty() ? control::Find{.prefix = in.prefix} : Find{};
          },
          [](const auto&) { return Find{}; },
      },
      request);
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
    context_.fail(caller, error);
  }
  context_.run_core();
}

void Requests::answer(Caller caller, const control::Message& request) {
  const ConnectionId from = caller.connection;
  const auto reply = [&](control::Message message) { context_.answer(caller, std::move(message)); };
  std::visit(
      Overloaded{
          [&](const OneOf<control::BeginPut, control::BeginPutMany> auto& in) {
            puts_.begin(caller, in);
          },
          [&](const control::EndPut& in) { puts_.end(caller, in); },
          [&](const OneOf<control::Locate, control::LocateMany, control::Describe,
                          control::List> auto& in) { reply(reads_.answer(in)); },
          [&](const OneOf<control::Remove, control::RemoveMany> auto& in) {
            removals_.remove(caller, in);
          },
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
          [&](const control::Why& in) {
            // The answer says how long ago things were, and an idle core's time stands still.
            context_.post(core::Tick{});
            context_.run_core();
            reply(begin_document(from, why(in.name)));
          },
          [&](const control::ReadStatus&) {
            reply(begin_document(from, to_json(context_.core().status())));
          },
          [&](const control::ReadReport& in) { reply(begin_document(from, report(in.drain))); },
          [&](const control::ReadLosses&) { reply(begin_document(from, losses())); },
          [&](const control::ForgetLosses&) {
            roster_.forget_losses();
            removals_.forget_losses(caller);
          },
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

std::string Requests::losses() const {
  if (!roster_.awaited().empty()) {
    throw Error(Errc::unreachable,
                "it is not known yet what is lost: the coordinator has restarted, and some workers "
                "with data have not returned");
  }
  return control::losses_to_json(context_.core().losses());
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
