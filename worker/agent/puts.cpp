#include "worker/agent/puts.h"

#include <utility>

#include <fmt/core.h>

#include "base/format.h"

namespace sluice::worker {
namespace {

// How long a task's result waits for a coordinator.
constexpr std::chrono::seconds kPutPatience{30};

}  // namespace

void Puts::add(input::Put put, TimePoint now) {
  const PutId id = put.put;
  OpenPut& added = open_.emplace(id, OpenPut{std::move(put), now + kPutPatience}).first->second;
  if (session_.is_ready()) begin(added);
}

void Puts::on_answer(const control::Envelope& answer) {
  OpenPut& put = open_.at(by_request_.at(answer.request));
  by_request_.erase(answer.request);
  if (put.error) return finish(put, put.error);

  if (const auto* failure = std::get_if<control::Failure>(&answer.message)) {
    // The coordinator answers so just before it ends the connection.
    if (failure->code == Errc::unreachable) return abandon_attempt(put);
    return finish(put, Error(failure->code, failure->text));
  }
  const auto* placement = std::get_if<control::Placement>(&answer.message);
  if (put.phase == Phase::beginning && placement != nullptr) {
    put.phase = Phase::storing;
    put.version = placement->version;
    const control::BeginPut& request = put.input.request;
    outputs_.emplace_back(output::StoreResult{
        put.input.put, {request.key, put.version, request.size, request.recompute}});
  } else if (put.phase == Phase::ending && std::holds_alternative<control::Done>(answer.message)) {
    gate_.produced(put.input.expected_bytes);
    finish(put, std::nullopt);
  } else {
    finish(put, Error(Errc::protocol, "the coordinator gave an answer of the wrong kind"));
  }
}

void Puts::on_stored(const input::ResultStored& stored, TimePoint now) {
  OpenPut& put = open_.at(stored.put);
  // A write in place may take as long as its task, and that is no wait for a coordinator.
  if (!std::exchange(put.has_been_stored, true)) put.give_up_at = now + kPutPatience;
  if (stored.room_left) {
    const control::BeginPut& request = put.input.request;
    put.error.emplace(
        Errc::no_room,
        fmt::format("cannot store \"{}\" ({}): its worker has room for {}", printable(request.key),
                    format_size(request.size), format_size(*stored.room_left)));
  }
  if (!session_.is_current(put.connection)) return abandon_attempt(put);
  put.phase = Phase::ending;
  by_request_[session_.request(control::EndPut{put.version, !put.error})] = stored.put;
}

// A put that is being stored has no open request. It learns of the end when it has been stored.
void Puts::on_connection_closed() {
  for (const auto& [request, id] : std::exchange(by_request_, {})) abandon_attempt(open_.at(id));
}

void Puts::retry(TimePoint now) {
  for (auto next = open_.begin(); next != open_.end();) {
    OpenPut& put = (next++)->second;
    if (put.phase != Phase::waiting) continue;
    if (now >= put.give_up_at) {
      finish(put, Error(Errc::unreachable, fmt::format("cannot store \"{}\": no coordinator for {}",
                                                       printable(put.input.request.key),
                                                       format_duration(kPutPatience))));
    } else if (session_.is_ready()) {
      begin(put);
    }
  }
}

void Puts::begin(OpenPut& put) {
  put.phase = Phase::beginning;
  put.connection = session_.connection();
  by_request_[session_.request(put.input.request)] = put.input.put;
}

// The attempt's object stays in the store, because the coordinator may have published it.
void Puts::abandon_attempt(OpenPut& put) {
  if (put.error) return finish(put, put.error);
  put.phase = Phase::waiting;
}

void Puts::finish(const OpenPut& put, std::optional<Error> error) {
  const PutId id = put.input.put;
  outputs_.emplace_back(output::PutEnded{id, std::move(error)});
  open_.erase(id);
}

}  // namespace sluice::worker
