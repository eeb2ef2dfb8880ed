#include <csignal>
#include <cstdlib>
#include <mutex>

#include <fmt/core.h>

#include "base/format.h"
#include "base/periodic_thread.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/files.h"
#include "cli/interrupts.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

void exit_if_interrupted(std::mutex& writing, const std::stop_token& stop) {
  if (!interrupted()) return;
  const std::scoped_lock lock(writing);
  if (stop.stop_requested()) return;
  print_error("interrupted");
  std::_Exit(static_cast<int>(Exit::failed));
}

// One bad key does not stop the others. A lost connection does, because every later key would only
// time out.
void report_bad_key(const Error& error) {
  const Errc code = error.code();
  if (code == Errc::unreachable || code == Errc::protocol || code == Errc::cancelled) {
    throw Error(error);
  }
  print_error(error.what());
}

Exit run_get(const Arguments& arguments) {
  const std::string destination = arguments.require("to").path();
  Client client = connect(arguments);
  std::vector<std::string> keys = arguments.operands();
  if (keys.empty()) {
    for (ListedObject& listed : client.list()) keys.push_back(std::move(listed.object.key));
  }

  const OutputFolder folder(destination);
  // These signals are caught so that neither Ctrl-C nor a limit on file size leaves a temporary
  // file behind.
  catch_signals({SIGINT, SIGTERM, SIGXFSZ});
  // A parked object may take minutes to come, so an interrupt waits only for a file to be written.
  std::mutex writing;
  const PeriodicThread watcher(kTick, [&](const std::stop_token& stop) {
    exit_if_interrupted(writing, stop);
    return kTick;
  });
  std::size_t written = 0;
  std::uint64_t bytes = 0;
  const auto write = [&](std::size_t index, const std::vector<std::byte>& contents) {
    try {
      const std::scoped_lock lock(writing);
      stop_if_interrupted();
      folder.write(keys[index], contents);
      bytes += contents.size();
      ++written;
    } catch (const Error& error) {
      report_bad_key(error);
    }
  };
  try {
    client.get_many(keys, write);
  } catch (const BatchError& batch) {
    for (const auto& [index, error] : batch.failures()) report_bad_key(error);
  }
  fmt::print("wrote {}, {}, to {}\n", count_of(written, "object"), format_size(bytes),
             printable(destination));
  return written == keys.size() ? Exit::done : Exit::failed;
}

}  // namespace

Command get_command() {
  return {
      .name = "get",
      .summary = "Write objects to a folder",
      .operands = {"KEY", "The objects (default: all)"},
      .options = client_options({{"to", "DIR", "The folder, created if need be (required)"}}),
      .notes = R"(Each object replaces the file DIR/KEY. Nothing is written outside DIR.

Examples:
  sluice get --to restored
  sluice get model.bin logs/run-1.txt --to .)",
      .run = run_get,
  };
}

}  // namespace sluice::cli
