#include <algorithm>
#include <deque>
#include <future>
#include <optional>
#include <span>

#include <fmt/core.h>

#include "base/format.h"
#include "base/out_of_memory.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/files.h"
#include "cli/progress.h"

namespace sluice::cli {
namespace {

std::uint32_t parse_copies(std::string_view text) {
  const std::uint32_t copies = parse_count(text);
  if (copies != 1 && copies != 2) throw Error(Errc::invalid_argument, "it must be 1 or 2");
  return copies;
}

// Files that have been read, to be stored in one call.
struct FileBatch {
  std::deque<FileContents> contents;
  std::vector<PutItem> items;
  std::uint64_t bytes = 0;
  // Why the file after these cannot be read.
  std::optional<Error> unreadable;
};

// Reads as many of the first files as make one of the client's pages, which costs the same round
// trips however full it is.
FileBatch read_batch(std::span<const InputFile> files) {
  constexpr std::size_t kBatchFiles = 1024;
  constexpr std::uint64_t kBatchBytes = 1U << 20U;
  FileBatch batch;
  for (const InputFile& file : files.first(std::min(files.size(), kBatchFiles))) {
    if (!batch.items.empty() && batch.bytes + file.size > kBatchBytes) break;
    try {
      batch.items.push_back({file.key, batch.contents.emplace_back(file.path).bytes()});
    } catch (const Error& error) {
      batch.unreadable = error;
      break;
    }
    batch.bytes += batch.items.back().bytes.size();
  }
  return batch;
}

// Stores each batch while the next is read, and stops after the first in which a file fails.
void store_files(Client& client, std::span<const InputFile> files, const PutOptions& options,
                 Progress& progress) {
  const auto failure = [&](const InputFile& file, const Error& cause, std::size_t stored) {
    return Error(cause.code(), fmt::format("{}: {} ({} of {} stored)", file.path, cause.what(),
                                           stored, count_of(files.size(), "file")));
  };
  auto reading = std::async(std::launch::deferred, read_batch, files);
  for (std::size_t first = 0; first < files.size();) {
    const FileBatch batch = reading.get();
    const std::size_t end = first + batch.items.size();
    try {
      while_doing("storing " + files[first].path, [&] {
        reading = std::async(std::launch::async, read_batch, files.subspan(end));
        client.put_many(batch.items, options);
      });
    } catch (const BatchError& error) {
      const auto& failures = error.failures();
      throw failure(files[first + failures.begin()->first], error, end - failures.size());
    }
    if (batch.unreadable) throw failure(files[end], *batch.unreadable, end);
    progress.add({batch.items.size(), batch.bytes});
    first = end;
  }
}

FileCount put_files(const Arguments& arguments, const PutOptions& options) {
  Progress progress;
  const Inputs inputs = collect_inputs(
      arguments.operands(), [&](const InputFile& file) { progress.add({1, file.size}); });
  for (const std::string& path : inputs.skipped) {
    progress.print_error(
        fmt::format("skipping {}: it is a special file, or a link to a folder", path));
  }
  FileCount total{inputs.files.size()};
  for (const InputFile& file : inputs.files) total.bytes += file.size;

  progress.start(total);
  Client client = connect(arguments);
  client.set_progress([&](std::uint64_t bytes) { progress.add_part(bytes / options.copies); });
  store_files(client, inputs.files, options, progress);
  return progress.done();
}

Exit run_put(const Arguments& arguments) {
  const PutOptions options{.worker = arguments.text("worker"),
                           .recompute = arguments.get("recompute", parse_duration),
                           .copies = arguments.get("copies", parse_copies).value_or(1)};
  const FileCount stored = put_files(arguments, options);
  fmt::print("stored {}, {}\n", count_of(stored.files, "object"), format_size(stored.bytes));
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
