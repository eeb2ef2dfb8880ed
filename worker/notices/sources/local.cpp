#include "worker/notices/sources/local.h"

#include <filesystem>
#include <fstream>
#include <utility>

#include <fmt/core.h>

#include "base/notices.h"
#include "base/text.h"
#include "sluice/error.h"

namespace sluice::notices {
namespace {

namespace fs = std::filesystem;

class DeadlineSource final : public Source {
 public:
  DeadlineSource(WallTime deadline, std::optional<Duration> lead)
      : Source({kDeadlineSource}), deadline_(deadline), lead_(lead) {}

  // The deadline is converted at each reading, because the wall clock may have been set meanwhile.
  std::optional<Warning> read(const std::stop_token& /*stop*/) override {
    return end_of_run(deadline_, lead_);
  }

 private:
  WallTime deadline_;
  std::optional<Duration> lead_;
};

class FileSource final : public Source {
 public:
  FileSource(std::string path, Duration grace)
      : Source({.name = "file",
                .withdraws = true,
                .remedy = "give --notice-file a path in a folder that can be read"}),
        path_(std::move(path)),
        grace_(grace) {}

  std::optional<Warning> read(const std::stop_token& /*stop*/) override {
    std::error_code error;
    const fs::file_status status = fs::status(path_, error);
    if (status.type() == fs::file_type::not_found) {
      const fs::path folder = fs::absolute(path_).parent_path();
      if (fs::is_directory(folder, error)) return std::nullopt;
      throw Error(Errc::io, fmt::format("there is no folder {}", folder.string()));
    }
    if (!fs::is_regular_file(status)) {
      throw Error(Errc::io,
                  fmt::format("{}: {}", path_, error ? error.message() : "not a regular file"));
    }
    return interpret();
  }

 private:
  [[nodiscard]] Warning interpret() const {
    std::ifstream file(path_);
    std::string text(256, '\0');
    text.resize(file.read(text.data(), std::ssize(text)).gcount());
    Warning warning{.deadline = TimePoint::clock::now() + grace_, .at_once = !file.is_open()};
    try {
      if (trim(text).empty()) return warning;
      warning.deadline = to_monotonic(parse_moment(text, wall_now()));
      warning.firm = true;
    } catch (const Error&) {
      warning.at_once = true;  // It may have meant less time than the grace.
    }
    return warning;
  }

  std::string path_;
  Duration grace_;
};

class DisabledSource final : public Source {
 public:
  DisabledSource(std::string name, std::string why)
      : Source({std::move(name)}), why_(std::move(why)) {}

  std::optional<Warning> read(const std::stop_token& /*stop*/) override {
    throw Error(Errc::refused, why_);
  }

 private:
  std::string why_;
};

}  // namespace

Warning end_of_run(WallTime end, std::optional<Duration> lead) {
  return {.deadline = to_monotonic(end),
          .firm = true,
          .lead = lead.value_or(kDeadlineLead),
          .shortens_lead = !lead,
          .event = std::to_string(end.time_since_epoch().count())};
}

std::unique_ptr<Source> make_deadline_source(WallTime deadline, std::optional<Duration> lead) {
  return std::make_unique<DeadlineSource>(deadline, lead);
}

std::unique_ptr<Source> make_file_source(std::string path, Duration grace) {
  return std::make_unique<FileSource>(std::move(path), grace);
}

std::unique_ptr<Source> make_disabled_source(std::string name, std::string why) {
  return std::make_unique<DisabledSource>(std::move(name), std::move(why));
}

}  // namespace sluice::notices
