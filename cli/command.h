#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "cli/settings/arguments.h"

namespace sluice::cli {

enum class Exit { done = 0, failed = 1, usage = 2, data_lost = 3 };

// The words of a command line that are not flags. By default a command takes none.
struct Operands {
  std::string name;
  std::string help;
  std::size_t at_least = 0;
  std::size_t at_most = std::numeric_limits<std::size_t>::max();
};

// The definition of a command. Its help, flags and config keys are all derived from this.
struct Command {
  std::string name;
  std::string summary;
  Operands operands;
  // Every command also has --config, --log-level and --log-format.
  Options options;
  // Keys of the config file that have no flag or variable.
  Options file_keys;
  // Ends the help: details and examples.
  std::string notes;
  // May throw Error.
  std::function<Exit(const Arguments&)> run;
};

// Runs the command that the arguments name, and reports any error on standard error.
[[nodiscard]] Exit run_command_line(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace sluice::cli
