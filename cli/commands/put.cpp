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

Exit run_put(const Arguments& arguments) {
  const PutOptions options{.worker = arguments.text("worker"),
                           .recompute = arguments.get("recompute", parse_duration),
                           .copies = arguments.get("copies", parse_copies).value_or(1)};
  const Inputs inputs = collect_inputs(arguments.operands());
  for (const std::string& path : inputs.skipped) {
    print_error(fmt::format("skipping {}: it is a special file, or a link to a folder", path));
  }

  Client client = connect(arguments);
  std::size_t stored = 0;
  std::uint64_t bytes = 0;
  for (const InputFile& file : inputs.files) {
    try {
      const FileContents contents(file.path);
      client.put(file.key, contents.bytes(), options);
      bytes += contents.bytes().size();
      ++stored;
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {} ({} of {} stored)", file.path, error.what(),
                                            stored, count_of(inputs.files.size(), "file")));
    }
  }
  fmt::print("stored {}, {}\n", count_of(stored, "object"), format_size(bytes));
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
