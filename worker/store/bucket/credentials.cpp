#include "worker/store/bucket/credentials.h"

#include <algorithm>
#include <memory>
#include <mutex>

#include <boost/json/parse.hpp>

#include "base/format.h"
#include "base/periodic_thread.h"
#include "base/process.h"
#include "sluice/error.h"
#include "worker/notices/dates.h"
#include "worker/store/bucket/address.h"

namespace sluice::bucket {
namespace {

using namespace std::chrono_literals;

constexpr Duration kCommandTimeout = 30s;
// A command may print the same credentials until shortly before they expire, so it is run at half
// of the time that is left, again and again. Those without an expiry may still be rotated.
constexpr Duration kShortestRefreshPause = 1s;
constexpr Duration kLongestRefreshPause = 15min;
constexpr Duration kRefreshPauseAfterFailure = 5s;

[[noreturn]] void reject_command(std::string_view why) {
  throw Error(Errc::refused, fmt::format("the credentials command {}", why));
}

class CommandCredentials {
 public:
  CommandCredentials(std::string command, Logger log)
      : command_(std::move(command)),
        log_(std::move(log)),
        thread_(refresh({}), [this](const std::stop_token& stop) { return try_refresh(stop); }) {}

  Credentials get() const {
    const std::scoped_lock lock(mutex_);
    return credentials_;
  }

 private:
  Duration try_refresh(const std::stop_token& stop) {
    try {
      const Duration pause = refresh(stop);
      has_failed_ = false;
      return pause;
    } catch (const Error& error) {
      if (!stop.stop_requested() && !std::exchange(has_failed_, true)) {
        log_(LogLevel::error, "cannot refresh the bucket's credentials: {}", error.what());
      }
      return kRefreshPauseAfterFailure;
    }
  }

  // Returns the pause until the next refresh.
  Duration refresh(const std::stop_token& stop) {
    const boost::json::object fields = run_command(stop);
    const auto text = [&](std::string_view name) {
      const auto* field = fields.if_contains(name);
      return field != nullptr && field->is_string() ? std::string(field->get_string()) : "";
    };
    Credentials fresh{text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")};
    if (fresh.key_id.empty() || fresh.secret.empty()) {
      reject_command("printed no AccessKeyId or no SecretAccessKey");
    }
    Duration pause = kLongestRefreshPause;
    if (const std::string expiration = text("Expiration"); !expiration.empty()) {
      const auto expires_at = notices::parse_date(expiration);
      if (!expires_at)
        reject_command("printed an Expiration that is not like 2027-03-05T10:02:00Z");
      const std::chrono::duration<double> left = *expires_at - notices::wall_now();
      pause = std::clamp(from_seconds(left.count() / 2), kShortestRefreshPause, pause);
    }
    const std::scoped_lock lock(mutex_);
    credentials_ = std::move(fresh);
    return pause;
  }

  boost::json::object run_command(const std::stop_token& stop) const {
    process::Outcome outcome;
    try {
      outcome = process::run({{"/bin/sh", "-c", command_}}, kCommandTimeout, stop);
    } catch (const Error& error) {
      reject_command(fmt::format("failed: {}", error.what()));
    }
    if (outcome.status != 0) {
      reject_command(fmt::format("exited with {}: {}", outcome.status, outcome.last_error_line));
    }
    boost::json::error_code error;
    const boost::json::value output = boost::json::parse(outcome.output, error);
    if (!output.is_object()) {
      reject_command("must print JSON, as `aws configure export-credentials` does");
    }
    return output.get_object();
  }

  std::string command_;
  Logger log_;
  bool has_failed_ = false;
  mutable std::mutex mutex_;
  Credentials credentials_;
  PeriodicThread thread_;
};

}  // namespace

CredentialSource find_credentials(const std::string& command, const Logger& log) {
  if (!command.empty()) {
    return [source = std::make_shared<CommandCredentials>(command, log)] { return source->get(); };
  }
  Credentials fixed{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                    variable("AWS_SESSION_TOKEN")};
  if (fixed.key_id.empty() || fixed.secret.empty()) {
    throw Error(Errc::refused,
                "there are no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "give --credentials-command 'aws configure export-credentials --format process'");
  }
  return [held = std::move(fixed)] { return Credentials(held); };
}

}  // namespace sluice::bucket
