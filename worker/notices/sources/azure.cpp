#include <algorithm>
#include <mutex>
#include <utility>

#include <boost/json/serialize.hpp>

#include "base/format.h"
#include "base/text.h"
#include "worker/notices/sources/clouds.h"
#include "worker/notices/sources/metadata.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
namespace json = boost::json;

constexpr const char* kEvents = "/metadata/scheduledevents?api-version=2020-07-01";
constexpr const char* kName = "/metadata/instance/compute/name?api-version=2021-02-01&format=text";
constexpr const char* kZone = "/metadata/instance/compute/zone?api-version=2021-02-01&format=text";
constexpr const char* kItem = "scheduled events";
// The first request switches the feature on, which may take two minutes.
constexpr Duration kLongestFirstAnswer = 130s;

// A scheduled event in which the listed machines lose their memory.
struct Event {
  std::string id;
  bool started = false;
  // The VM comes back from it.
  bool reboots = false;
  TimePoint deadline;
  std::vector<std::string> machines;
};

bool has_name(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, to_lower(name), to_lower) != names.end();
}

std::vector<std::string> resources_of(const json::value& event) {
  const json::value* resources = field(event, "Resources");
  if (resources == nullptr || !resources->is_array()) {
    reject_reply(kItem, "has an event without Resources");
  }
  std::vector<std::string> names;
  for (const json::value& name : resources->get_array()) {
    if (!name.is_string()) reject_reply(kItem, "has a resource that is no name");
    names.emplace_back(name.get_string());
  }
  return names;
}

// The events that list `machine`. Nothing if the reply leaves the list out, as some do.
std::optional<std::vector<Event>> events_in(const http::Response& reply,
                                            const std::string& machine) {
  const json::value document = json_in(reply, kItem);
  const json::value* list = field(document, "Events");
  if (list == nullptr && field(document, "DocumentIncarnation") != nullptr) return std::nullopt;
  if (list == nullptr || !list->is_array()) reject_reply(kItem, "has no list of events");

  std::vector<Event> events;
  for (const json::value& entry : list->get_array()) {
    const std::string type = text_field(entry, "EventType");
    // Only a freeze keeps memory. An unknown type counts as a notice, because a needless drain
    // loses nothing.
    if (type == "Freeze") continue;
    std::vector<std::string> machines = resources_of(entry);
    if (!has_name(machines, machine)) continue;
    const bool started = text_field(entry, "EventStatus") == "Started";
    if (type.empty()) reject_reply(kItem, "has an event without a type");
    events.push_back({text_field(entry, "EventId"), started, type == "Reboot" || type == "Redeploy",
                      deadline_from(started ? "" : text_field(entry, "NotBefore"), reply),
                      std::move(machines)});
  }
  return events;
}

class ScheduledEvents final : public Source {
 public:
  explicit ScheduledEvents(CloudOptions options)
      : Source({.name = "azure", .interval = 1s, .withdraws = true}),
        options_(std::move(options)) {}

  std::optional<Warning> read(const std::stop_token& stop) override {
    const std::string machine = name(stop);
    // The timeout doubles until the first answer. That allows for a slow first answer, and still
    // reports early that the source cannot be read.
    const Duration timeout = next_timeout_;
    if (!answered_) next_timeout_ = std::min(2 * next_timeout_, kLongestFirstAnswer);
    const auto events = events_in(fetch({.target = kEvents}, timeout, stop), machine);
    answered_ = true;
    next_timeout_ = 2 * options_.timeout;
    if (!events) return warning_;

    warning_.reset();
    for (const Event& event : *events) {
      const auto if_old =
          event.started && event.reboots ? Warning::IfOld::hint : Warning::IfOld::same;
      keep_earliest(warning_, {.deadline = event.deadline,
                               .whole_machine = true,
                               .lead = options_.lead,
                               .event = event.id,
                               .if_old = if_old});
    }
    return warning_;
  }

  std::string machine_id(const std::stop_token& stop) override { return name(stop); }

  std::string zone(const std::stop_token& stop) override {
    return zone_in(fetch({.target = kZone}, options_.timeout, stop));
  }

  void drained(const std::string& machine, const std::vector<std::string>& finished) override {
    if (!options_.acknowledge) return;
    // The fleet may know this VM by another id than its name.
    const std::string own = name({});
    const auto is_finished = [&](const std::string& listed) {
      return has_name(finished, has_name({own}, listed) ? machine : listed);
    };
    // Another worker on this VM may have heard the event first, so the list is read afresh.
    const auto events = events_in(fetch({.target = kEvents}, 2 * options_.timeout, {}), own);
    for (const Event& event : events.value_or(std::vector<Event>{})) {
      if (event.started) continue;
      const auto busy = std::ranges::find_if_not(event.machines, is_finished);
      if (busy == event.machines.end()) {
        acknowledge(event);
      } else {
        options_.log(LogLevel::info, "not acknowledging event {}: {} is not known to be drained",
                     printable(event.id), printable(*busy));
      }
    }
  }

 private:
  void acknowledge(const Event& event) const {
    const std::string id = json::serialize(json::value(event.id.c_str()));
    require_ok(fetch({.method = "POST",
                      .target = kEvents,
                      .headers = {{"Content-Type", "application/json"}},
                      .body = R"({"StartRequests": [{"EventId": )" + id + "}]}"},
                     2 * options_.timeout, {}),
               "an early start");
    options_.log(LogLevel::info, "acknowledged event {}", printable(event.id));
  }

  // The name that events list, which is not the host name.
  std::string name(const std::stop_token& stop) {
    const std::scoped_lock lock(name_mutex_);
    if (name_.empty()) {
      name_ = word_in(fetch({.target = kName}, options_.timeout, stop), "the VM's name");
    }
    return name_;
  }

  [[nodiscard]] http::Response fetch(http::Request request, Duration timeout,
                                     const std::stop_token& stop) const {
    request.headers["Metadata"] = "true";
    return http::fetch(options_.url, request, timeout, stop);
  }

  const CloudOptions options_;
  std::mutex name_mutex_;
  std::string name_;
  bool answered_ = false;
  Duration next_timeout_ = 2 * options_.timeout;
  std::optional<Warning> warning_;
};

}  // namespace

Sources make_azure_sources(const CloudOptions& options) {
  Sources sources;
  sources.push_back(std::make_unique<ScheduledEvents>(options));
  return sources;
}

}  // namespace sluice::notices
