#include <algorithm>
#include <cctype>
#include <utility>

#include <fmt/core.h>

#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/metadata.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

// The long poll is short, because a server that hangs cannot be told from a quiet one until the
// wait is over.
constexpr auto kWait = 5s;
// Only VMs with a GPU are told that maintenance will stop them, and they get this long.
constexpr Duration kMaintenanceNotice = 1h;

// Follows one key of the instance by long polls.
class KeySource : public Source {
 public:
  KeySource(Traits traits, CloudOptions options, std::string key)
      : Source(std::move(traits)), options_(std::move(options)), key_(std::move(key)) {}

  std::optional<Warning> read(const std::stop_token& stop) final {
    // After a failure there is no tag, and the present value is read without waiting.
    const std::string tag = std::exchange(tag_, {});
    const http::Response reply =
        tag.empty() ? get(key_, 0s, stop)
                    : get(fmt::format("{}?wait_for_change=true&last_etag={}&timeout_sec={}", key_,
                                      tag, kWait.count()),
                          kWait + 1s, stop);
    std::optional<Warning> warning = interpret(reply, options_.grace);
    tag_ = tag_of(reply);
    return warning;
  }

  std::string machine_id(const std::stop_token& stop) final {
    return word_in(get("id", 0s, stop), "id");
  }
  std::string zone(const std::stop_token& stop) final { return zone_in(get("zone", 0s, stop)); }

 private:
  [[nodiscard]] virtual std::optional<Warning> interpret(const http::Response& reply,
                                                         std::optional<Duration> grace) const = 0;

  // Returns the reply's ETag, or empty if it would need escaping in a query.
  static std::string tag_of(const http::Response& reply) {
    const std::string tag = http::header(reply.headers, "etag");
    const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
    return std::ranges::all_of(tag, plain) ? tag : "";
  }

  [[nodiscard]] http::Response get(const std::string& item, Duration wait,
                                   const std::stop_token& stop) const {
    const http::Request request{.target = "/computeMetadata/v1/instance/" + item,
                                .headers = {{"Metadata-Flavor", "Google"}}};
    return http::fetch(options_.url, request, wait + options_.timeout, stop);
  }

  const CloudOptions options_;
  const std::string key_;
  std::string tag_;
};

class Preemption final : public KeySource {
 public:
  explicit Preemption(const CloudOptions& options)
      : KeySource({.name = "gcp", .longest_wait = kWait}, options, kKey) {}

 private:
  static constexpr const char* kKey = "preempted";

  // By default, the flag becomes TRUE only when the system begins to shut down.
  [[nodiscard]] std::optional<Warning> interpret(const http::Response& reply,
                                                 std::optional<Duration> grace) const override {
    const std::string value = word_in(reply, kKey);
    if (value == "FALSE") return std::nullopt;
    if (value != "TRUE") reject_reply(kKey, "is neither TRUE nor FALSE");
    return undated_warning(grace);
  }
};

class Maintenance final : public KeySource {
 public:
  explicit Maintenance(const CloudOptions& options)
      : KeySource({.name = "gcp-maintenance", .withdraws = true, .longest_wait = kWait}, options,
                  kKey) {}

 private:
  static constexpr const char* kKey = "maintenance-event";

  [[nodiscard]] std::optional<Warning> interpret(const http::Response& reply,
                                                 std::optional<Duration> grace) const override {
    if (reply.status == 404) return std::nullopt;  // Not every VM has the key.
    const std::string value = word_in(reply, kKey);
    // Memory survives a live migration.
    if (value == "NONE" || value == "MIGRATE_ON_HOST_MAINTENANCE") return std::nullopt;
    if (value != "TERMINATE_ON_HOST_MAINTENANCE" && value != "SHUTDOWN_ON_HOST_MAINTENANCE") {
      reject_reply(kKey, "names no known event");
    }
    return undated_warning(grace.value_or(kMaintenanceNotice));
  }
};

}  // namespace

Sources make_gcp_sources(const CloudOptions& options) {
  Sources sources;
  sources.push_back(std::make_unique<Preemption>(options));
  sources.push_back(std::make_unique<Maintenance>(options));
  return sources;
}

}  // namespace sluice::notices
