#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/format.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/commands/parking.h"
#include "cli/doctor/findings.h"
#include "cli/settings/notices.h"
#include "cli/terminal.h"

namespace sluice::cli {
namespace {

Lines render(const Findings& findings) {
  constexpr std::array kSeverities{"ok", "warn", "FAIL"};
  Lines lines;
  for (auto finding = findings.begin(); finding != findings.end(); ++finding) {
    lines.push_back(fmt::format("{:<6}{:<13}{}",
                                kSeverities.at(static_cast<std::size_t>(finding->severity)),
                                finding->subject, printable(finding->text)));
    const auto next = finding + 1;
    const bool shared = next != findings.end() && next->remedy == finding->remedy;
    if (!finding->remedy.empty() && !shared) {
      lines.push_back(fmt::format("{:<19}remedy: {}", "", finding->remedy));
    }
  }
  return lines;
}

Exit run_doctor(const Arguments& arguments) {
  const Endpoint coordinator = read_coordinator(arguments);
  const Security security = read_client_security(arguments);
  const BucketCheck bucket{read_park_url(arguments), arguments.text("credentials_command")};
  Findings findings;
  Machine machine = check_platform(read_notices(arguments), findings);
  if (const auto id = arguments.find("machine_id")) machine.id = id->text;
  check_fleet(coordinator, security, machine, bucket, findings);

  const bool ready =
      std::ranges::find(findings, Finding::Severity::failed, &Finding::severity) == findings.end();
  print_lines(stdout, render(findings));
  print_lines(stdout, {ready ? "ready" : "not ready"});
  return ready ? Exit::done : Exit::failed;
}

}  // namespace

Command doctor_command() {
  const Options own{
      {"machine_id", "ID", "This machine, if not by the platform's id", "worker"},
      {"zone", "NAME", "Changes nothing; taken so that a worker's flags can be reused", "worker"},
      {"spot_aware", "", "Changes nothing; taken so that a worker's flags can be reused", "worker"},
  };
  return {
      .name = "doctor",
      .summary = "Check that this machine would hear a notice, and how much it could save",
      .options = client_options(
          concat({own, {park_url_option(), credentials_option()}, notice_options()})),
      .notes =
          R"(Run it where the worker runs, with the worker's settings. It does not join the fleet.
It exits 1 if a check fails.

Example:
  sluice doctor --config /etc/sluice.toml)",
      .run = run_doctor,
  };
}

}  // namespace sluice::cli
