#include "cli/log.h"

#include <utility>

#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>
#include <spdlog/async.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/decision.h"
#include "base/format.h"
#include "cli/terminal.h"
#include "transfer/rpc/utf8.h"

namespace sluice::cli {
namespace {

enum class Format { text, json };

constexpr std::size_t kLargestEventLog = 64 << 20;
constexpr std::size_t kOlderEventLogs = 3;
constexpr std::size_t kEventsQueued = 16384;

spdlog::level::level_enum to_spdlog(LogLevel level) {
  switch (level) {
    case LogLevel::debug:
      return spdlog::level::debug;
    case LogLevel::info:
      return spdlog::level::info;
    case LogLevel::warning:
      return spdlog::level::warn;
    case LogLevel::error:
      break;
  }
  return spdlog::level::err;
}

// Returns the decision's JSON fields without braces. The log pattern adds the braces, the time and
// the level.
std::string json_fields(const Decision& decision) {
  boost::json::object fields;
  const auto add = [&fields](const char* name, const std::string& text) {
    if (!text.empty()) fields[name] = control::as_utf8(text);
  };
  add("kind", decision.kind);
  add("subject", decision.subject);
  if (decision.drain != 0) fields["drain"] = decision.drain;
  fields["message"] = control::as_utf8(decision.message);
  add("reason", decision.reason);
  const std::string object = boost::json::serialize(fields);
  return object.substr(1, object.size() - 2);
}

spdlog::sink_ptr open_event_log(const std::string& path) try {
  return std::make_shared<spdlog::sinks::rotating_file_sink_st>(path, kLargestEventLog,
                                                                kOlderEventLogs);
} catch (const spdlog::spdlog_ex& error) {
  throw Error(Errc::io, std::string("cannot open the event log: ") + error.what());
}

}  // namespace

class Log::Writer {
 public:
  Writer(Format format, LogLevel level) : format_(format) {
    const bool colour = format == Format::text && wants_colour(stderr);
    logger_ = std::make_shared<spdlog::logger>(
        "sluice", std::make_shared<spdlog::sinks::stderr_color_sink_mt>(
                      colour ? spdlog::color_mode::always : spdlog::color_mode::never));
    configure(level);
  }

  // A thread of its own writes the file, so that a slow disk delays no drain.
  explicit Writer(const std::string& path)
      : format_(Format::json),
        thread_(std::make_shared<spdlog::details::thread_pool>(kEventsQueued, 1)),
        logger_(
            std::make_shared<spdlog::async_logger>("event log", open_event_log(path), thread_,
                                                   spdlog::async_overflow_policy::overrun_oldest)) {
    configure(LogLevel::info);
    logger_->flush_on(spdlog::level::info);
  }

  void write(const Decision& decision) const {
    const std::string line =
        format_ == Format::json ? json_fields(decision) : printable(log_line(decision));
    logger_->log(to_spdlog(decision.level), spdlog::string_view_t(line));
  }

 private:
  void configure(LogLevel level) {
    logger_->set_pattern(format_ == Format::json
                             ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})"
                             : "%Y-%m-%dT%H:%M:%S.%eZ %^%-7l%$ %v",
                         spdlog::pattern_time_type::utc);
    logger_->set_level(to_spdlog(level));
  }

  Format format_;
  std::shared_ptr<spdlog::details::thread_pool> thread_;
  std::shared_ptr<spdlog::logger> logger_;
};

Log::Log(const Settings& settings) {
  const auto parse_level = one_of<LogLevel>({{"debug", LogLevel::debug},
                                             {"info", LogLevel::info},
                                             {"warning", LogLevel::warning},
                                             {"error", LogLevel::error}});
  const auto parse_format = one_of<Format>({{"text", Format::text}, {"json", Format::json}});
  standard_error_ =
      std::make_shared<Writer>(settings.get("log_format", parse_format).value_or(Format::text),
                               settings.get("log_level", parse_level).value_or(LogLevel::info));
}

LogSink Log::sink() const {
  return [writer = standard_error_](LogLevel level, std::string_view line) {
    writer->write({.level = level, .message = std::string(line)});
  };
}

std::function<void(const Decision&)> Log::decisions(const std::string& event_log) const {
  const auto file = event_log.empty() ? nullptr : std::make_shared<Writer>(event_log);
  return [writer = standard_error_, file](const Decision& decision) {
    writer->write(decision);
    if (file) file->write(decision);
  };
}

}  // namespace sluice::cli
