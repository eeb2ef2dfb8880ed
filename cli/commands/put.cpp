#include <deque>
#include <span>

#include <fmt/core.h>

#include "base/format.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/files.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

std::uint32_t parse_copies(std::string_view text) {
  const std::uint32_t copies = parse_count(text);
  if (copies != 1 && copies != 2) throw Error(Errc::invalid_argument, "it must be 1 or 2");
  return copies;
}

// Stores files a batch at a time, and stops after the first batch in which one fails.
class Uploader {
 public:
  Uploader(Client& client, const PutOptions& options, std::span<const InputFile> files)
      : client_(client), options_(options), files_(files) {}

  void run() {
    for (const InputFile& file : files_) {
      try {
        contents_.emplace_back(file.path);
      } catch (const Error& error) {
        flush();
        throw failure(file, error);
      }
      items_.push_back({file.key, contents_.back().bytes()});
      bytes_ += items_.back().bytes.size();
      if (items_.size() == kBatchFiles || bytes_ - flushed_bytes_ >= kBatchBytes) flush();
    }
    flush();
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kBatchFiles = 1024;
  static constexpr std::uint64_t kBatchBytes = 1U << 20U;

  void flush() {
    try {
      client_.put_many(items_, options_);
    } catch (const BatchError& error) {
      const InputFile& first = files_[stored_ + error.failures().begin()->first];
      stored_ += items_.size() - error.failures().size();
      throw failure(first, error);
    }
    stored_ += items_.size();
    flushed_bytes_ = bytes_;
    items_.clear();
    contents_.clear();
  }

  [[nodiscard]] Error failure(const InputFile& file, const Error& cause) const {
    return {cause.code(), fmt::format("{}: {} ({} of {} stored)", file.path, cause.what(), stored_,
                                      count_of(files_.size(), "file"))};
  }

  Client& client_;
  const PutOptions& options_;
  std::span<const InputFile> files_;
  std::deque<FileContents> contents_;
  std::vector<PutItem> items_;
  std::size_t stored_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t flushed_bytes_ = 0;
};

Exit run_put(const Arguments& arguments) {
  const PutOptions options{.worker = arguments.text("worker"),
                           .recompute = arguments.get("recompute", parse_duration),
                           .copies = arguments.get("copies", parse_copies).value_or(1)};
  const Inputs inputs = collect_inputs(arguments.operands());
  for (const std::string& path : inputs.skipped) {
    print_error(fmt::format("skipping {}: it is a special file, or a link to a folder", path));
  }

  Client client = connect(arguments);
  Uploader uploader(client, options, inputs.files);
  uploader.run();
  fmt::print("stored {}, {}\n", count_of(inputs.files.size(), "object"),
             format_size(uploader.bytes()));
  return Exit::done;
}

}  // namespace

Command put_command() {
  return {
      .name = "put",
      .summary = "Store files in the fleet's memory",
      .operands = {"PATH", "Files and folders", 1},
      .options = client_options({
          {"worker", "NAME", "Store on this worker (default: the least loaded that stays)"},
          {"recompute", "DURATION", "How long each takes to make again (default: irreplaceable)"},
          {"copies", "COUNT", "With 2, return once two machines hold each file (default: 1)"},
      }),
      .notes = R"(A file's key is its name; a folder's files have their paths within it.
An existing key gets a newer version.

Examples:
  sluice put results/ model.bin
  sluice put --copies 2 checkpoint.bin
  sluice put --worker a --recompute 30s cache/)",
      .run = run_put,
  };
}

}  // namespace sluice::cli
