#include "sluice/client.h"

#include <algorithm>
#include <iterator>
#include <thread>

#include "base/format.h"
#include "transfer/client/blocking_transfer.h"
#include "transfer/rpc/session.h"
#include "transfer/rpc/status_json.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;

// This is longer than the coordinator takes to declare a silent worker lost and to name another.
constexpr Duration kRetryTime = 15s;
// The coordinator may count room as free a moment before the worker has freed it.
constexpr Duration kRetryTimeForRoom = 1s;

// Paces the attempts at one call. The time counts from the first failure.
class Retries {
 public:
  // Throws `error`, as the failure to `action`, once it has been tried for `limit`.
  void check(const Error& error, Duration limit, std::string_view action, std::string_view key) {
    const auto now = std::chrono::steady_clock::now();
    if (!first_failure_) first_failure_ = now;
    if (now - *first_failure_ < limit) return;
    throw Error(error.code(),
                fmt::format("cannot {} \"{}\": {}", action, printable(key), error.what()));
  }

  void pause() {
    std::this_thread::sleep_for(pause_);
    pause_ = std::min<Duration>(2 * pause_, 250ms);
  }

 private:
  std::optional<TimePoint> first_failure_;
  Duration pause_ = 1ms;
};

// Runs `act` for each index, and throws BatchError if any has failed.
void for_each_item(std::size_t count, const std::function<std::optional<Error>(std::size_t)>& act) {
  std::map<std::size_t, Error> failures;
  std::optional<Error> fatal;
  for (std::size_t i = 0; i < count; ++i) {
    const std::optional<Error> error = fatal ? fatal : act(i);
    if (!error) continue;
    failures.emplace(i, *error);
    const Errc code = error->code();
    if (code == Errc::unreachable || code == Errc::protocol || code == Errc::timed_out)
      fatal = error;
  }
  if (!failures.empty()) throw BatchError(std::move(failures));
}

std::optional<Error> failure_of(const std::function<void()>& act) {
  try {
    act();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

class Client::Impl {
 public:
  Impl(const Endpoint& coordinator, const Security& security)
      : session(security, {}), security_(security) {
    session.connect(coordinator);
  }

  // Returns what went wrong at the worker, where another attempt may do better.
  std::optional<Error> try_put(const control::BeginPut& put, std::span<const std::byte> bytes) {
    const auto place = session.call<control::Placement>(put);
    if (put.copies > 1 && !place.second) {
      session.call(control::EndPut{.version = place.version, .sent = false});
      throw Error(Errc::protocol, "the coordinator is too old to keep two copies");
    }
    try {
      const ObjectInfo object{put.key, place.version, put.size, put.recompute, put.copies};
      data_transfer().deliver(session.reach(place.address), object, bytes);
      if (place.second) data_transfer().deliver(session.reach(*place.second), object, bytes);
    } catch (const Error& error) {
      session.call(control::EndPut{.version = place.version, .sent = false});
      return error;
    }
    try {
      session.call(control::EndPut{.version = place.version, .sent = true});
    } catch (const Error& error) {
      return error;
    }
    return std::nullopt;
  }

  std::variant<std::vector<std::byte>, Error> try_get(const std::string& key,
                                                      const control::Location& location) {
    Error failure(Errc::protocol, "the coordinator named no worker that holds it");
    for (const Endpoint& holder : location.holders) {
      try {
        return data_transfer().fetch(session.reach(holder), {key, location.version});
      } catch (const Error& error) {
        // Only the coordinator can say that a key does not exist.
        failure = error.code() == Errc::not_found ? Error(Errc::unreachable, error.what()) : error;
      }
    }
    return failure;
  }

  std::string read_document(const control::Message& request) {
    auto document = session.call<control::Document>(request);
    std::string text = std::move(document.part);
    while (document.more) {
      document = session.call<control::Document>(control::ReadMore{});
      text += document.part;
    }
    return text;
  }

  control::Location locate(const std::string& key) {
    try {
      return session.call<control::Location>(control::Locate{key});
    } catch (const Error& error) {
      const bool is_lost = std::string_view(error.what()).ends_with("last worker that held it");
      if (error.code() == Errc::not_found && is_lost) throw Error::lost(error.what());
      throw;
    }
  }

  void check_timeout(TimePoint began) const {
    if (timeout && std::chrono::steady_clock::now() - began >= *timeout)
      throw Error(Errc::timed_out, "timed out after " + format_duration(*timeout));
  }

  control::Session session;
  std::optional<Duration> timeout;

 private:
  // The transfer is created on first use, so that a client that moves no object starts no engine
  // threads.
  control::BlockingTransfer& data_transfer() {
    return data_transfer_ ? *data_transfer_ : data_transfer_.emplace(security_);
  }

  Security security_;
  std::optional<control::BlockingTransfer> data_transfer_;
};

Client::Client(const Endpoint& coordinator, const Security& security,
               std::optional<Duration> timeout)
    : impl_(std::make_unique<Impl>(coordinator, security)) {
  set_timeout(timeout);
}

void Client::set_timeout(std::optional<Duration> timeout) {
  if (timeout && *timeout <= Duration::zero())
    throw Error(Errc::invalid_argument, "a time-out must be longer than 0");
  impl_->timeout = timeout;
}

Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

void Client::put(const std::string& key, std::span<const std::byte> bytes,
                 const PutOptions& options) {
  const control::BeginPut put{key, bytes.size(), options.recompute, options.worker, options.copies};
  const TimePoint began = std::chrono::steady_clock::now();
  Retries retries;
  while (const auto error = impl_->try_put(put, bytes)) {
    const Duration limit = error->code() == Errc::no_room ? kRetryTimeForRoom : kRetryTime;
    impl_->check_timeout(began);
    retries.check(*error, limit, "store", key);
    retries.pause();
  }
}

std::vector<std::byte> Client::get(const std::string& key) {
  const TimePoint began = std::chrono::steady_clock::now();
  Retries retries;
  control::Location tried;
  for (;;) {
    auto location = impl_->locate(key);
    // An object that has moved or been overwritten is followed at once.
    if (location == tried) retries.pause();
    auto outcome = impl_->try_get(key, location);
    if (auto* bytes = std::get_if<std::vector<std::byte>>(&outcome)) return std::move(*bytes);
    const Error& error = std::get<Error>(outcome);
    impl_->check_timeout(began);
    retries.check(error, error.code() == Errc::no_room ? 0s : kRetryTime, "read", key);
    tried = std::move(location);
  }
}

bool Client::remove(const std::string& key) {
  try {
    impl_->session.call(control::Remove{key});
    return true;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    return false;
  }
}

std::size_t Client::get_into(const std::string& key, std::span<std::byte> buffer) {
  const std::vector<std::byte> bytes = get(key);
  if (bytes.size() > buffer.size()) {
    throw Error(Errc::no_room, fmt::format("\"{}\" has {} bytes, and the buffer only {}",
                                           printable(key), bytes.size(), buffer.size()));
  }
  std::ranges::copy(bytes, buffer.begin());
  return bytes.size();
}

void Client::put_many(std::span<const PutItem> items, const PutOptions& options) {
  for_each_item(items.size(), [&](std::size_t i) {
    return failure_of([&] { put(items[i].key, items[i].bytes, options); });
  });
}

void Client::get_many(std::span<const std::string> keys, const OnObject& on_object) {
  for_each_item(keys.size(), [&](std::size_t i) {
    std::vector<std::byte> bytes;
    auto error = failure_of([&] { bytes = get(keys[i]); });
    if (!error) on_object(i, std::move(bytes));
    return error;
  });
}

std::vector<bool> Client::remove_many(std::span<const std::string> keys) {
  std::vector<bool> existed(keys.size());
  for_each_item(keys.size(),
                [&](std::size_t i) { return failure_of([&] { existed[i] = remove(keys[i]); }); });
  return existed;
}

ObjectLocation Client::locate(const std::string& key) {
  if (const auto error = failure_of([&] { impl_->locate(key); })) {
    if (error->code() != Errc::not_found) throw Error(*error);
    return {error->is_lost() ? ObjectLocation::State::lost : ObjectLocation::State::absent};
  }
  std::vector<ListedObject> first = list({.prefix = key, .limit = 1});
  if (first.empty() || first.front().object.key != key) return {};
  return {ObjectLocation::State::stored, first.front().object, first.front().workers};
}

std::vector<ListedObject> Client::list(const ListOptions& options) {
  std::vector<ListedObject> all;
  for (control::List request{options.after};;) {
    auto page = impl_->session.call<control::Listing>(request);
    if (page.objects.empty()) return all;
    request.after = page.objects.back().object.key;
    for (ListedObject& listed : page.objects) {
      if (all.size() == options.limit) return all;
      if (listed.object.key.starts_with(options.prefix)) all.push_back(std::move(listed));
    }
  }
}

DrainReport Client::wait_for_drain(std::uint64_t drain_id, std::optional<Duration> at_most) {
  const TimePoint began = std::chrono::steady_clock::now();
  for (TimePoint answered = began;; std::this_thread::sleep_for(20ms)) {
    try {
      DrainReport latest = report(drain_id);
      answered = std::chrono::steady_clock::now();
      if (latest.outcome != DrainOutcome::running || (at_most && answered - began >= *at_most))
        return latest;
    } catch (const Error& error) {
      const Duration silence = std::chrono::steady_clock::now() - answered;
      if (error.code() != Errc::unreachable || silence >= kRetryTime) throw;
    }
  }
}

std::vector<std::uint64_t> Client::drain(const std::vector<std::string>& workers,
                                         std::optional<Duration> within) {
  return impl_->session.call<control::Drains>(control::Drain{workers, within}).ids;
}

void Client::cancel(const std::string& worker) { impl_->session.call(control::Cancel{worker}); }

void Client::expect(std::uint32_t count, Duration in) {
  impl_->session.call(control::Expect{count, in});
}

std::uint32_t Client::scale(std::uint32_t machines) {
  return impl_->session.call<control::Scale>(control::Scale{machines}).machines;
}

std::uint32_t Client::demand(std::uint32_t tasks, std::uint32_t tasks_per_machine) {
  return impl_->session.call<control::Scale>(control::Demand{tasks, tasks_per_machine}).machines;
}

std::string Client::why(const std::string& name) {
  return impl_->read_document(control::Why{name});
}

Status Client::status() {
  return control::parse_status(impl_->read_document(control::ReadStatus{}));
}

DrainReport Client::report(std::uint64_t drain_id) {
  return control::parse_report(impl_->read_document(control::ReadReport{drain_id}));
}

}  // namespace sluice
