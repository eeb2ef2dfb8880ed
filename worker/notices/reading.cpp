#include "worker/notices/reading.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_to.hpp>

namespace sluice::notices {
namespace {

namespace json = boost::json;

constexpr std::size_t kLongestText = 1000;

json::object to_object(const Warning& warning) {
  json::object fields{{"whole_machine", warning.whole_machine},
                      {"firm", warning.firm},
                      {"at_once", warning.at_once},
                      {"shortens_lead", warning.shortens_lead},
                      {"event", warning.event.substr(0, kLongestText)},
                      {"if_old", static_cast<int>(warning.if_old)}};
  if (warning.deadline) fields["deadline"] = warning.deadline->time_since_epoch().count();
  if (warning.lead) fields["lead"] = warning.lead->count();
  return fields;
}

Warning to_warning(const json::object& fields) {
  Warning warning{.whole_machine = fields.at("whole_machine").as_bool(),
                  .firm = fields.at("firm").as_bool(),
                  .at_once = fields.at("at_once").as_bool(),
                  .shortens_lead = fields.at("shortens_lead").as_bool(),
                  .event = json::value_to<std::string>(fields.at("event")),
                  .if_old = static_cast<Warning::IfOld>(fields.at("if_old").as_int64())};
  if (const auto* at = fields.if_contains("deadline")) {
    warning.deadline = TimePoint(Duration(at->as_int64()));
  }
  if (const auto* lead = fields.if_contains("lead")) warning.lead = Duration(lead->as_int64());
  return warning;
}

}  // namespace

std::string encode(const Reading& reading) {
  if (reading.failure)
    return json::serialize(json::string(reading.failure->substr(0, kLongestText)));
  return reading.warning ? json::serialize(to_object(*reading.warning)) : "null";
}

Reading decode_reading(const std::string& text) try {
  const json::value document = json::parse(text, {}, {.allow_invalid_utf8 = true});
  if (document.is_null()) return {};
  if (document.is_string()) return {.failure = json::value_to<std::string>(document)};
  return {.warning = to_warning(document.as_object())};
} catch (const std::exception& error) {
  return {.failure = std::string("another worker's reading makes no sense: ") + error.what()};
}

}  // namespace sluice::notices
