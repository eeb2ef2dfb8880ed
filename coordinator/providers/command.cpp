#include <algorithm>
#include <stop_token>
#include <utility>

#include <fmt/core.h>
#include <sysexits.h>

#include "base/format.h"
#include "base/process.h"
#include "base/text.h"
#include "coordinator/providers/provider.h"
#include "sluice/error.h"

namespace sluice::providers {
namespace {

constexpr std::size_t kLongestId = 255;
constexpr std::string_view kBlanks = " \t";

// An id becomes an argument of `terminate`, where it must not pass for a flag.
std::string checked_id(std::string_view word) {
  const bool plain = std::ranges::all_of(word, [](char c) { return c > ' ' && c < '\x7f'; });
  if (!plain || word.starts_with('-') || word.size() > kLongestId) {
    throw Error(Errc::protocol, fmt::format("the provider printed \"{}\", which is no machine id",
                                            printable(word.substr(0, kLongestId))));
  }
  return std::string(word);
}

std::string describe_failure(const process::Program& program, const process::Outcome& outcome) {
  return fmt::format("{} exited with status {}{}{}", printable(program.words[0]), outcome.status,
                     outcome.last_error_line.empty() ? "" : ": ", outcome.last_error_line);
}

class CommandProvider final : public Provider {
 public:
  explicit CommandProvider(ProviderOptions options) : options_(std::move(options)) {}

  std::string launch(const core::Launch& launch, const Endpoint& /*coordinator*/) override {
    const process::Program program{
        options_.launch, {{"SLUICE_LAUNCH_TOKEN", launch.token}, {"SLUICE_POOL", launch.pool}}};
    const process::Outcome outcome = process::run(program, options_.timeout, stop_.get_token());
    if (outcome.status == EX_TEMPFAIL) return {};
    if (outcome.status == EX_UNAVAILABLE) throw Throttled(describe_failure(program, outcome));
    const std::string_view output = trim(output_of(program, outcome));
    return checked_id(trim(output.substr(output.rfind('\n') + 1)));
  }

  void terminate(const std::string& machine) override {
    process::Program program{options_.terminate};
    program.words.push_back(checked_id(machine));
    output_of(program, process::run(program, options_.timeout, stop_.get_token()));
  }

  std::vector<core::ListedMachine> list() override {
    const process::Program program{options_.list};
    return parse_listing(
        output_of(program, process::run(program, options_.timeout, stop_.get_token())));
  }

  void interrupt() override { stop_.request_stop(); }

 private:
  static std::string_view output_of(const process::Program& program,
                                    const process::Outcome& outcome) {
    if (outcome.status == 0) return outcome.output;
    throw Error(Errc::io, describe_failure(program, outcome));
  }

  ProviderOptions options_;
  std::stop_source stop_;
};

}  // namespace

std::unique_ptr<Provider> make_command_provider(const ProviderOptions& options) {
  if (options.terminate.empty() || options.list.empty()) {
    throw Error(Errc::invalid_argument, "a command provider needs `terminate` and `list`");
  }
  return std::make_unique<CommandProvider>(options);
}

std::vector<core::ListedMachine> parse_listing(std::string_view output) {
  std::vector<core::ListedMachine> machines;
  while (!output.empty()) {
    const std::size_t end = std::min(output.find('\n'), output.size() - 1) + 1;
    const std::string_view line = trim(output.substr(0, end));
    output.remove_prefix(end);
    if (line.empty()) continue;

    // A token is marked, so that ids which share a line cannot pass for a shorter list.
    constexpr std::string_view kMark = "token=";
    const std::size_t gap = std::min(line.find_first_of(kBlanks), line.size());
    const std::string_view rest = trim(line.substr(gap));
    if (!rest.starts_with(kMark)) {
      machines.push_back({checked_id(line)});
    } else {
      machines.push_back({checked_id(line.substr(0, gap)), std::string(rest.substr(kMark.size()))});
    }
  }
  return machines;
}

}  // namespace sluice::providers
