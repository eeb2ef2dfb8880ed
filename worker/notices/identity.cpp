#include "worker/notices/identity.h"

#include <algorithm>
#include <utility>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "base/format.h"
#include "sluice/error.h"
#include "worker/notices/feed.h"
#include "worker/notices/sources/metadata.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstRetry = 500ms;
constexpr Duration kLongestRetry = 15s;
// An attempt takes this long if every source hangs.
constexpr Duration kLongestAttempt = 6s;
// One failure is often transient, and not worth a line in the log.
constexpr int kFailuresBeforeWarning = 2;

// A zone only steers spare copies, so it is not worth another attempt.
std::string zone_of(Source& source, const Logger& log, const std::stop_token& stop) try {
  return source.zone(stop);
} catch (const Error& error) {
  log(LogLevel::warning, "cannot get this machine's zone: {}", printable(error.what()));
  return {};
}

}  // namespace

Identity read_identity(const Platform& platform, const Logger& log, const std::stop_token& stop) {
  std::optional<Error> first_failure;
  for (Source* const source : platform.identifiers) {
    try {
      std::string machine = source->machine_id(stop);
      if (!machine.empty()) return {std::move(machine), zone_of(*source, log, stop)};
    } catch (const Error& error) {
      if (!first_failure) first_failure = error;
    }
  }
  if (first_failure) throw Error(*first_failure);
  return {platform.node};
}

IdentityFinder::IdentityFinder(const Platform& platform, Logger log,
                               std::function<void(const Identity&)> on_late)
    : platform_(platform), log_(std::move(log)), on_late_(std::move(on_late)) {}

std::optional<Identity> IdentityFinder::wait(int tries) {
  std::unique_lock lock(mutex_);
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) {
      const auto& sources = platform_.identifiers;
      const std::string scope = sources.empty() ? "" : sources.front()->traits().scope;
      follow({.topic = scope.empty() ? "" : "identity " + scope,
              .patience = kLongestAttempt,
              .read = [&] { return read(stop); },
              .on_reading = std::bind_front(&IdentityFinder::on_reading, this)},
             stop);
    });
  }
  changed_.wait_for(lock, tries * 2 * kLongestAttempt,
                    [&] { return identity_ || failures_ >= tries; });
  has_given_up_ |= !identity_;
  return identity_;
}

// Only the finder's own thread writes `identity_`, so it reads that without the lock.
std::string IdentityFinder::read(const std::stop_token& stop) try {
  const Identity found = identity_ ? *identity_ : read_identity(platform_, log_, stop);
  return serialize(boost::json::object{{"machine", found.machine}, {"zone", found.zone}});
} catch (const std::exception& error) {
  return serialize(boost::json::object{{"failure", error.what()}});
}

Duration IdentityFinder::on_reading(const std::string& reading) {
  // The feed goes on, for the workers that start later.
  if (identity_) return kLongestRetry;
  boost::json::error_code ignored;
  const boost::json::value document = boost::json::parse(reading, ignored);

  std::unique_lock lock(mutex_);
  changed_.notify_all();
  if (field(document, "machine") == nullptr) {
    if (++failures_ == kFailuresBeforeWarning) {
      log_(LogLevel::warning, "cannot get this machine's id, and will keep trying: {}",
           printable(text_field(document, "failure")));
    }
    return std::min(kFirstRetry * (1 << std::min(failures_ - 1, 5)), kLongestRetry);
  }
  const Identity identity{text_field(document, "machine"), text_field(document, "zone")};
  identity_ = identity;
  if (has_given_up_) {
    lock.unlock();
    log_(LogLevel::info, "this machine's id is {}", printable(identity.machine));
    on_late_(identity);
  }
  return kLongestRetry;
}

}  // namespace sluice::notices
