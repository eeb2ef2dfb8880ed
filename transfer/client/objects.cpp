#include "transfer/client/objects.h"

#include <algorithm>
#include <new>
#include <thread>
#include <utility>

#include "base/format.h"

namespace sluice::control {
namespace {

using namespace std::chrono_literals;

// This is longer than the coordinator takes to declare a silent worker lost and to name another.
constexpr Duration kRetryTime = 15s;
// The coordinator may count room as free a moment before the worker has freed it.
constexpr Duration kRetryTimeForRoom = 1s;

// Paces the attempts at one object. The time counts from the first failure.
class Retries {
 public:
  explicit Retries(const transfer::Deadline& deadline) : deadline_(deadline) {}

  // Throws `error`, as the failure to `action`, once it has been tried for `limit`.
  void check(const Error& error, Duration limit, std::string_view action, std::string_view key) {
    const auto now = std::chrono::steady_clock::now();
    if (!first_failure_) first_failure_ = now;
    if (error.code() != Errc::timed_out && now - *first_failure_ < limit) return;
    throw Error(error.code(),
                fmt::format("cannot {} \"{}\": {}", action, printable(key), error.what()));
  }

  void pause() {
    std::this_thread::sleep_until(
        std::min(std::chrono::steady_clock::now() + pause_, deadline_.at()));
    pause_ = std::min<Duration>(2 * pause_, 250ms);
  }

 private:
  const transfer::Deadline& deadline_;
  std::optional<TimePoint> first_failure_;
  Duration pause_ = 1ms;
};

}  // namespace

void Objects::put(const PutItem& item, const PutOptions& options) {
  const std::span<const std::byte> bytes = item.bytes;
  BeginPut begin{item.key, bytes.size(), options.recompute, options.worker, options.copies};
  if (bytes.size() <= kMaxRelayedBytes) {
    begin.value.emplace(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  for (Retries retries(deadline_);; retries.pause()) {
    Message answer = connections_.session.exchange(begin, deadline_);
    if (begin.value && std::holds_alternative<Done>(answer)) return;
    const auto place = Session::answer_as<Placement>(std::move(answer));
    if (options.copies > 1 && !place.second) {
      give_up_put(place.version, 1);
      throw Error(Errc::protocol, "the coordinator is too old to keep two copies");
    }
    const auto failure = finish_put(place, {&item, 1}, options);
    if (!failure) return;
    const Duration limit = failure->error.code() == Errc::no_room ? kRetryTimeForRoom : kRetryTime;
    retries.check(failure->error, limit, "store", item.key);
    // Only a worker itself can say what is wrong with it, and a relay would delay that.
    begin.value.reset();
  }
}

std::optional<Objects::PutFailure> Objects::finish_put(const Placement& place,
                                                       std::span<const PutItem> items,
                                                       const PutOptions& options) {
  Session& session = connections_.session;
  try {
    deliver(session.reach(place.address), place.version, items, options);
    if (place.second) deliver(session.reach(*place.second), place.version, items, options);
  } catch (const Error& error) {
    return PutFailure{error, give_up_put(place.version, items.size())};
  }
  try {
    session.call(EndPut{.version = place.version, .sent = true}, deadline_);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == Errc::timed_out) session.disconnect();
    return PutFailure{error, std::vector<bool>(items.size())};
  }
}

// The engine's streams and compression pay for a large object, and its threads slow a page down.
void Objects::deliver(const Endpoint& worker, std::uint64_t version, std::span<const PutItem> items,
                      const PutOptions& options) {
  if (items.size() > 1) {
    std::vector<ObjectInfo> objects;
    std::vector<std::span<const std::byte>> contents;
    objects.reserve(items.size());
    contents.reserve(items.size());
    for (const auto& [key, bytes] : items) {
      objects.push_back(
          {key, version + objects.size(), bytes.size(), options.recompute, options.copies});
      contents.push_back(bytes);
    }
    if (connections_.data.try_write(worker, std::move(objects), contents, deadline_)) return;
  }
  connections_.sender.deliver(worker, version, items, options, deadline_, connections_.on_progress);
}

std::vector<bool> Objects::give_up_put(std::uint64_t version, std::size_t items) {
  try {
    Message answer = connections_.session.exchange(EndPut{.version = version}, deadline_);
    auto* stored = std::get_if<Outcomes>(&answer);
    if (stored != nullptr && stored->items.size() == items) return std::move(stored->items);
  } catch (const Error&) {
    // The coordinator gives up the puts of a connection that ends.
    connections_.session.disconnect();
  }
  return std::vector<bool>(items);
}

std::vector<std::byte> Objects::get(const std::string& key) {
  std::vector<std::byte> bytes;
  get(key, [&](std::uint64_t size) {
    try {
      bytes.resize(size);
    } catch (const std::bad_alloc&) {
      throw Error(Errc::no_room, "out of memory while reading " + format_size(size));
    }
    return std::span(bytes);
  });
  return bytes;
}

std::size_t Objects::get_into(const std::string& key, std::span<std::byte> buffer) {
  std::size_t filled = 0;
  get(key, [&](std::uint64_t size) {
    if (size > buffer.size()) {
      throw Error(Errc::no_room,
                  fmt::format("it has {} bytes, and the buffer only {}", size, buffer.size()));
    }
    filled = size;
    return buffer.first(size);
  });
  return filled;
}

void Objects::get(const std::string& key, const transfer::DataClient::Allocate& allocate) {
  Retries retries(deadline_);
  std::optional<Location> tried;
  for (;;) {
    auto location = connections_.session.call<Location>(Locate{key}, deadline_);
    // An object that has moved or been overwritten is followed at once.
    if (location == tried) retries.pause();
    const std::optional<Error> error = try_get(key, location, allocate);
    if (!error) return;
    retries.check(*error, error->code() == Errc::no_room ? 0s : kRetryTime, "read", key);
    tried = std::move(location);
  }
}

std::optional<Error> Objects::try_get(const std::string& key, const Location& location,
                                      const transfer::DataClient::Allocate& allocate) {
  std::optional<Error> failure;
  for (const Endpoint& holder : location.holders) {
    try {
      connections_.data.fetch(connections_.session.reach(holder), {key, location.version}, allocate,
                              deadline_, connections_.on_progress);
      return std::nullopt;
    } catch (const Error& error) {
      if (error.code() == Errc::no_room || error.code() == Errc::timed_out) return error;
      // Only the coordinator can say that a key does not exist.
      failure = error.code() == Errc::not_found ? Error(Errc::unreachable, error.what()) : error;
    }
  }
  return failure ? *failure
                 : Error(Errc::protocol, "the coordinator named no worker that holds it");
}

bool Objects::remove(const std::string& key) {
  try {
    connections_.session.call(Remove{key}, deadline_);
    return true;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
    return false;
  }
}

}  // namespace sluice::control
