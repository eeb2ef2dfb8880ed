#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include <fmt/core.h>

#include "base/format.h"
#include "base/loss.h"
#include "base/periodic_thread.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/files.h"
#include "cli/interrupts.h"
#include "cli/progress.h"
#include "cli/render.h"

namespace sluice::cli {
namespace {

struct Wanted {
  std::vector<std::string> keys;
  // It is 0 if the sizes are not known.
  std::uint64_t bytes = 0;
};

std::vector<Loss> read_losses(Client& client) {
  try {
    return client.losses();
  } catch (const Error& error) {
    if (error.code() != Errc::protocol) throw;
    // An older coordinator keeps no record of losses.
    return {};
  }
}

Wanted all_objects(Client& client) {
  // After a restart of the coordinator, this waits until the listing has all that is not lost.
  read_losses(client);
  Wanted wanted;
  for (ListedObject& listed : client.list()) {
    wanted.keys.push_back(std::move(listed.object.key));
    wanted.bytes += listed.object.size;
  }
  return wanted;
}

// Each size costs a round trip, so the progress of many keys goes by their number alone.
Wanted named_objects(Client& client, const std::vector<std::string>& keys) {
  constexpr std::size_t kMostKeysToLocate = 16;
  if (keys.size() > kMostKeysToLocate) return {keys};
  try {
    Wanted wanted{keys};
    for (const std::string& key : keys) wanted.bytes += client.locate(key).object.size;
    return wanted;
  } catch (const Error& error) {
    if (error.code() == Errc::unreachable) throw;
    // An older coordinator cannot locate, and a bad key is reported when it is read.
    return {keys};
  }
}

void exit_if_interrupted(std::mutex& writing, const std::stop_token& stop, Progress& progress) {
  if (!interrupted()) return;
  const std::scoped_lock lock(writing);
  if (stop.stop_requested()) return;
  progress.print_error("interrupted");
  std::_Exit(static_cast<int>(Exit::failed));
}

// One bad key does not stop the others. A lost connection does, because every later key would only
// time out.
void report_bad_key(const Error& error, Progress& progress) {
  const Errc code = error.code();
  if (code == Errc::unreachable || code == Errc::protocol || code == Errc::cancelled) {
    throw Error(error);
  }
  progress.print_error(error.what());
}

// Returns how much it has written.
FileCount write_objects(Client& client, const Wanted& wanted, const std::string& destination) {
  OutputFolder folder(destination);
  // These signals are caught so that neither Ctrl-C nor a limit on file size leaves a temporary
  // file behind.
  catch_signals({SIGINT, SIGTERM, SIGXFSZ});
  Progress progress;
  progress.start({wanted.keys.size(), wanted.bytes});
  client.set_progress([&](std::uint64_t bytes) { progress.add_part(bytes); });
  // A parked object may take minutes to come, so an interrupt waits only for a file to be written.
  std::mutex writing;
  const PeriodicThread watcher(kTick, [&](const std::stop_token& stop) {
    exit_if_interrupted(writing, stop, progress);
    return kTick;
  });
  const auto write = [&](std::size_t index, const std::vector<std::byte>& contents) {
    try {
      const std::scoped_lock lock(writing);
      stop_if_interrupted();
      folder.write(wanted.keys[index], contents);
      progress.add({1, contents.size()});
    } catch (const Error& error) {
      report_bad_key(error, progress);
    }
  };
  try {
    client.get_many(wanted.keys, write);
  } catch (const BatchError& batch) {
    for (const auto& [index, error] : batch.failures()) report_bad_key(error, progress);
  }
  client.set_progress({});
  return progress.done();
}

void print_missing(const std::vector<Loss>& losses) {
  for (Loss loss : losses) {
    print_error(describe_loss(loss, unix_now()));
    std::ranges::sort(loss.lost_keys);
    Lines lines;
    for (const std::string& key : loss.lost_keys) lines.push_back("  missing: " + printable(key));
    if (const std::uint64_t unnamed = loss.lost_objects - loss.lost_keys.size(); unnamed > 0) {
      lines.push_back(fmt::format("  missing: {} with no known key", count_of(unnamed, "object")));
    }
    print_lines(stderr, lines);
  }
}

Exit run_get(const Arguments& arguments) {
  const std::string destination = arguments.require("to").path();
  Client client = connect(arguments);
  const std::vector<std::string>& keys = arguments.operands();
  const Wanted wanted = keys.empty() ? all_objects(client) : named_objects(client, keys);
  const FileCount written = write_objects(client, wanted, destination);
  fmt::print("wrote {}, {}, to {}\n", count_of(written.files, "object"), format_size(written.bytes),
             printable(destination));
  // The losses are read last, since a worker may have died meanwhile.
  if (const auto losses = keys.empty() ? read_losses(client) : std::vector<Loss>{};
      !losses.empty()) {
    print_missing(losses);
    return Exit::data_lost;
  }
  return written.files == wanted.keys.size() ? Exit::done : Exit::failed;
}

}  // namespace

Command get_command() {
  return {
      .name = "get",
      .summary = "Write objects to a folder",
      .operands = {"KEY", "The objects (default: all)"},
      .options = client_options({{"to", "DIR", "The folder, created if need be (required)"}}),
      .notes = R"(Each object replaces the file DIR/KEY. Nothing is written outside DIR.
With no KEY, it names the objects that are lost, if any are, and exits 3.

Examples:
  sluice get --to restored
  sluice get model.bin logs/run-1.txt --to .)",
      .run = run_get,
  };
}

}  // namespace sluice::cli
