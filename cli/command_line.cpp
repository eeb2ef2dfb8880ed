#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <system_error>
#include <utility>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "base/format.h"
#include "base/out_of_memory.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace sluice::cli {
namespace {

using Words = std::vector<std::string>;

[[noreturn]] void usage_error(const std::string& why) { throw Error(Errc::invalid_argument, why); }

Options options_of(const Command& command) {
  Options options = command.options;
  options.push_back({"config", "FILE", "A TOML file of settings [SLUICE_CONFIG]"});
  options.push_back({"log_level", "LEVEL", "debug, info (default), warning or error", "common"});
  options.push_back(
      {"log_format", "FORMAT", "text (default), or json for one object a line", "common"});
  return options;
}

void print_overview(const std::vector<Command>& commands, std::FILE* out) {
  fmt::print(out,
             "Sluice saves the in-memory data of workers whose machines are about to be taken.\n\n"
             "Usage: sluice COMMAND [OPTIONS]\n\nCommands:\n");
  for (const Command& command : commands) {
    fmt::print(out, "  {:<13}{}\n", command.name, command.summary);
  }
  fmt::print(
      out,
      "\n`sluice COMMAND --help` gives a command's flags, with examples. `sluice --version`\n"
      "prints the version. A flag beats a SLUICE_* variable, which beats the config file.\n"
      "Exit status: 0 done, 1 failed or cancelled, 2 wrong usage or config, 3 data lost.\n");
}

const Command& find_command(const std::vector<Command>& commands, const std::string& name) {
  Words names;
  for (const Command& command : commands) {
    if (command.name == name) return command;
    names.push_back(command.name);
  }
  if (name.starts_with('-')) usage_error(name + ": name a command first; see sluice --help");
  const std::string hint = did_you_mean(name, names);
  usage_error("unknown command " + name + (hint.empty() ? "; see sluice --help" : hint));
}

void refuse_extras(const Command& command, const Words& extras) {
  Words flags{"--help"};
  for (const Option& option : options_of(command)) flags.push_back(option.flag());
  for (const std::string& word : extras) {
    if (word == "--") continue;
    const std::string flag = word.substr(0, word.find('='));
    const bool is_flag = word.starts_with('-');
    if (flag == "--park-url")
      usage_error("give --park-url to the coordinator, which tells the others");
    const std::string hint = did_you_mean(is_flag ? flag : "--" + word, flags);
    usage_error((is_flag ? "unknown flag " + flag : "unexpected argument " + word) +
                (hint.empty() ? "; see sluice " + command.name + " --help" : hint));
  }
}

void check_count(const Command& command, const Words& operands) {
  const Operands& wanted = command.operands;
  if (operands.size() < wanted.at_least) {
    usage_error(
        fmt::format("{} needs {}; see sluice {} --help", command.name, wanted.name, command.name));
  }
  if (operands.size() > wanted.at_most) {
    usage_error("unexpected argument " + operands[wanted.at_most]);
  }
}

void declare(CLI::App& app, const Option& option) {
  const std::string help =
      option.table.empty() ? option.help : fmt::format("{} [{}]", option.help, option.variable());
  CLI::Option* const declared =
      option.value_name.empty() ? app.add_flag(option.flag(), help)
                                : app.add_option(option.flag(), help)->type_name(option.value_name);
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

// Returns nothing if all that was asked for was help.
std::optional<Arguments> parse(const Command& command, Words words) {
  const Options options = options_of(command);
  CLI::App app(command.summary + "\n", "sluice " + command.name);
  app.allow_extras();
  app.footer(command.notes);
  for (const Option& option : options) declare(app, option);
  CLI::Option* operand_slot = nullptr;
  if (!command.operands.name.empty()) {
    operand_slot = app.add_option(command.operands.name, command.operands.help);
    operand_slot->expected(command.operands.at_most == 1 ? 1 : -1)->take_all();
    operand_slot->allow_extra_args(command.operands.at_most > 1);
  }

  // CLI11 reads "[a,b]" as a list and drops "++", but keys and paths must stay as they are typed.
  // So operands are never handed to it: the slot above is for the help alone.
  Words operands;
  Words rest;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--" && operand_slot != nullptr) {
      operands.insert(operands.end(), word + 1, words.end());
      break;
    }
    const bool is_operand = operand_slot != nullptr && (!word->starts_with('-') || *word == "-");
    (is_operand ? operands : rest).push_back(*word);
    const auto option = std::ranges::find(options, *word, &Option::flag);
    if (option == options.end() || option->value_name.empty()) continue;
    ++word;
    if (word == words.end() || word->starts_with("--")) {
      usage_error(fmt::format("{} needs a value: {}", option->flag(), option->value_name));
    }
    rest.push_back(*word);
  }

  try {
    std::ranges::reverse(rest);  // as CLI11 wants them
    app.parse(rest);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    usage_error(error.what());
  }
  refuse_extras(command, app.remaining());
  if (operand_slot != nullptr) refuse_extras(command, operand_slot->results());
  check_count(command, operands);

  std::map<std::string, std::string> flags;
  for (const Option& option : options) {
    const Words& given = app.get_option(option.flag())->results();
    if (!given.empty()) flags[option.key] = given.back();
  }
  return Arguments(options, std::move(flags), std::move(operands));
}

// One file serves every command, so it is checked against the keys of them all.
Table load_config(const std::string& path, const std::vector<Command>& commands) {
  Options all;
  for (const Command& command : commands) {
    for (Option& option : options_of(command)) all.push_back(std::move(option));
    all.insert(all.end(), command.file_keys.begin(), command.file_keys.end());
  }
  Table config = Table::load(path);
  check_config(config, all);
  return config;
}

Exit dispatch(const std::vector<Command>& commands, Words words) {
  if (words.empty()) {
    print_overview(commands, stderr);
    return Exit::usage;
  }
  if (words[0] == "--version") {
    fmt::print("sluice {}\n", SLUICE_VERSION);
    return Exit::done;
  }
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    if (words.size() == 1) {
      print_overview(commands, stdout);
      return Exit::done;
    }
    words = {words[1], "--help"};
  }
  const Command& command = find_command(commands, words[0]);
  auto arguments = parse(command, {words.begin() + 1, words.end()});
  if (!arguments) return Exit::done;
  if (const auto config = arguments->find("config")) {
    arguments->use_config(load_config(config->text, commands));
  }
  return command.run(*arguments);
}

// Turns a failure of standard output, whichever call has met it, into one Error.
Exit dispatch_and_flush(const std::vector<Command>& commands, Words words) try {
  const Exit exit = dispatch(commands, std::move(words));
  print_lines(stdout, {});
  return exit;
} catch (const std::system_error& error) {
  if (std::ferror(stdout) == 0) throw;
  throw Error(Errc::io, "cannot write to standard output: " + error.code().message());
}

// It allocates nothing, since other threads may still hold all of the memory.
bool report_shortage(const std::exception& error, const char* command) {
  const char* const shortage = shortage_of(error);
  if (shortage != nullptr)
    std::fprintf(stderr, "sluice: %s while running sluice %s\n", shortage, command);
  return shortage != nullptr;
}

// A thread that runs out of memory has no caller to tell, and would abort the process.
void report_shortages_of_threads(const char* command) {
  static const char* const kCommand = command;
  static const std::terminate_handler kAbort = std::set_terminate([] {
    try {
      if (const auto thrown = std::current_exception()) std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      if (report_shortage(error, kCommand)) std::_Exit(static_cast<int>(Exit::failed));
    }
    kAbort();
  });
}

}  // namespace

Exit run_command_line(const std::vector<Command>& commands, int argc, char** argv) {
  const char* const command = argc > 1 ? argv[1] : "";
  report_shortages_of_threads(command);
  try {
    return dispatch_and_flush(commands, {argv + std::min(argc, 1), argv + argc});
  } catch (const Error& error) {
    print_error(error.what());
    return error.code() == Errc::invalid_argument ? Exit::usage : Exit::failed;
  } catch (const std::exception& error) {
    if (!report_shortage(error, command)) print_error(error.what());
    return Exit::failed;
  }
}

}  // namespace sluice::cli
