#include "transfer/rpc/status_json.h"

#include <cmath>
#include <concepts>
#include <type_traits>

#include <boost/describe.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/mp11/algorithm.hpp>
#include <fmt/core.h>

#include "sluice/error.h"
#include "transfer/rpc/utf8.h"

namespace sluice {

struct LossList {
  std::vector<Loss> losses;
};

BOOST_DESCRIBE_ENUM(WorkerState, running, holding, draining)
BOOST_DESCRIBE_ENUM(DrainOutcome, running, complete, partial, cancelled)
BOOST_DESCRIBE_STRUCT(Forecast, (), (notice_seconds, estimated_seconds, lost_bytes))
BOOST_DESCRIBE_STRUCT(Unprotected, (), (cause, bytes, reason))
BOOST_DESCRIBE_STRUCT(WorkerStatus, (),
                      (name, machine, state, bytes, objects, memory, reserved, deadline, starts_at,
                       parking, at_risk, cannot_see_notices, if_noticed_now, suspect, zone,
                       spare_bytes, unprotected_bytes, unprotected, bucket, cannot_use_bucket))
BOOST_DESCRIBE_STRUCT(MachineCounts, (), (pending, running, terminating))
BOOST_DESCRIBE_STRUCT(DrainReport, (),
                      (id, worker, source, outcome, noticed_at, deadline, first_byte_at,
                       finished_at, estimated_seconds, saved_bytes, remaining_bytes, lost_bytes,
                       lost_objects, lost_keys, lost_because, abandoned_tasks, sent_to,
                       deadline_is_firm, copied_early_bytes, restarted_tasks, restarted_shuffles,
                       safe_bytes, bytes_without_room, bytes_without_time))
BOOST_DESCRIBE_STRUCT(Loss, (), (worker, at, lost_bytes, lost_objects, lost_keys, cause, drain, id))
BOOST_DESCRIBE_STRUCT(LossList, (), (losses))
BOOST_DESCRIBE_STRUCT(Protection, (), (mode, recommended, recommended_because))
BOOST_DESCRIBE_STRUCT(Status, (),
                      (workers, machines, drains, drained_machines, vanished_bytes, losses,
                       protection, held_bytes, awaited_workers))

namespace {

namespace describe = boost::describe;
namespace json = boost::json;

template <typename T>
concept Enum = describe::has_describe_enumerators<T>::value;

template <typename T>
concept Record = describe::has_describe_members<T>::value;

template <Record T, typename Visitor>
void for_each_field(Visitor visitor) {
  boost::mp11::mp_for_each<describe::describe_members<T, describe::mod_public>>(visitor);
}

// Boost.JSON quotes the strings. It would print a time as 1.7E9, so the numbers are printed here.
class Writer {
 public:
  template <Record T>
  static std::string print(const T& record) {
    Writer writer;
    writer.write(record);
    return std::move(writer.text_);
  }

 private:
  void write(const std::string& text) { text_ += json::serialize(control::as_utf8(text)); }
  void write(std::uint64_t number) { text_ += std::to_string(number); }
  void write(bool flag) { text_ += flag ? "true" : "false"; }
  void write(double number) {
    text_ += std::isfinite(number) ? fmt::format("{:.6f}", number) : "null";
  }

  template <Enum T>
  void write(T value) {
    write(std::string{describe::enum_to_string(value, "unknown")});
  }

  template <typename T>
  void write(const std::optional<T>& value) {
    if (value) return write(*value);
    text_ += "null";
  }

  template <typename T>
  void write(const std::vector<T>& items) {
    text_ += '[';
    for (const T& item : items) {
      separate();
      write(item);
    }
    text_ += ']';
  }

  template <typename T>
  void write(const std::map<std::string, T>& items) {
    text_ += '{';
    for (const auto& [name, item] : items) write_field(name, item);
    text_ += '}';
  }

  template <Record T>
  void write(const T& record) {
    text_ += '{';
    for_each_field<T>([&](auto field) { this->write_field(field.name, record.*field.pointer); });
    text_ += '}';
  }

  template <typename T>
  void write_field(const std::string& name, const T& value) {
    separate();
    write(name);
    text_ += ':';
    write(value);
  }

  void separate() {
    if (text_.back() != '[' && text_.back() != '{') text_ += ',';
  }

  std::string text_;
};

// A struct only so that the overloads can call each other in any order.
struct Reader {
  static void read(const json::value& in, std::string& out) { out = in.as_string(); }
  static void read(const json::value& in, std::uint64_t& out) {
    out = in.to_number<std::uint64_t>();
  }
  static void read(const json::value& in, bool& out) { out = in.as_bool(); }
  static void read(const json::value& in, double& out) { out = in.to_number<double>(); }

  template <Enum T>
  static void read(const json::value& in, T& out) {
    describe::enum_from_string(in.as_string().c_str(), out);
  }

  template <typename T>
  static void read(const json::value& in, std::optional<T>& out) {
    read(in, out.emplace());
  }

  template <typename T>
  static void read(const json::value& in, std::vector<T>& out) {
    for (const json::value& item : in.as_array()) read(item, out.emplace_back());
  }

  template <typename T>
  static void read(const json::value& in, std::map<std::string, T>& out) {
    for (const auto& item : in.as_object()) read(item.value(), out[item.key()]);
  }

  template <Record T>
  static void read(const json::value& in, T& out) {
    for_each_field<T>([&](auto field) {
      const json::value* value = in.as_object().if_contains(field.name);
      if (value != nullptr && !value->is_null()) read(*value, out.*field.pointer);
    });
  }
};

template <Record T>
T parse(std::string_view text) {
  try {
    T record;
    Reader::read(json::parse(text), record);
    return record;
  } catch (const std::exception& error) {
    throw Error(Errc::protocol, fmt::format("malformed status: {}", error.what()));
  }
}

}  // namespace

std::string to_json(const Status& status) { return Writer::print(status); }

namespace control {

std::string report_to_json(const DrainReport& report) { return Writer::print(report); }

std::string losses_to_json(std::vector<Loss> losses) {
  return Writer::print(LossList{std::move(losses)});
}

const char* name_of(WorkerState state) { return describe::enum_to_string(state, "unknown"); }

const char* name_of(DrainOutcome outcome) { return describe::enum_to_string(outcome, "unknown"); }

Status parse_status(std::string_view json) { return parse<Status>(json); }

std::vector<Loss> parse_losses(std::string_view json) { return parse<LossList>(json).losses; }

DrainReport parse_report(std::string_view json) { return parse<DrainReport>(json); }

}  // namespace control
}  // namespace sluice
