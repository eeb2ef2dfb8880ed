#include "cli/commands/fleet.h"

#include <cstdlib>
#include <filesystem>

#include <fmt/core.h>

#include "base/format.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/render.h"
#include "cli/settings/fleet.h"

namespace sluice::cli {
namespace {

Exit scale(const Arguments& arguments) {
  const std::uint32_t count = parse_count(arguments.operands().at(0));
  const std::uint32_t target = connect(arguments).scale(count);
  const char* limit = target < count ? ", the fleet's max" : ", the fleet's min";
  fmt::print("the target is {}{}\n", count_of(target, "machine"), target == count ? "" : limit);
  return Exit::done;
}

Exit why(const Arguments& arguments) {
  const std::vector<std::string>& names = arguments.operands();
  fmt::print("{}", connect(arguments).why(names.empty() ? "" : names[0]));
  return Exit::done;
}

std::vector<std::string> own_worker_command(const Arguments& arguments) {
  std::vector<std::string> words{std::filesystem::read_symlink("/proc/self/exe"),
                                 "worker",
                                 "--config",
                                 arguments.text("config"),
                                 "--listen",
                                 "127.0.0.1:0"};
  if (const auto secret = arguments.find("secret_file")) {
    words.insert(words.end(), {"--secret-file", secret->path()});
  }
  if (std::getenv("SLUICE_MEMORY") == nullptr &&
      !arguments.config().table("worker").find("memory")) {
    words.insert(words.end(), {"--memory", "1GiB"});
  }
  return words;
}

}  // namespace

std::optional<ProviderOptions> provider_for(const Arguments& arguments) {
  auto provider = read_provider(arguments.config());
  if (provider && provider->launch.empty()) provider->launch = own_worker_command(arguments);
  return provider;
}

Command scale_command() {
  return {
      .name = "scale",
      .summary = "Set how many machines the fleet should have",
      .operands = {"COUNT", "Kept within min and max of the coordinator's [fleet]", 1, 1},
      .options = client_options(),
      .notes = R"(It needs a [provider] in the coordinator's config file, and does not wait.
A machine whose data fits nowhere else stays up: see `sluice why`.

Example:
  sluice scale 8)",
      .run = scale,
  };
}

Command why_command() {
  return {
      .name = "why",
      .summary = "Say why each machine is up, why it was launched, and where its data went",
      .operands = {"NAME", "A worker or a machine, for its whole story and every lost key", 0, 1},
      .options = client_options(),
      .notes = "Examples:\n  sluice why\n  sluice why i-0123456789abcdef0",
      .run = why,
  };
}

}  // namespace sluice::cli
