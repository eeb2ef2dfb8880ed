#pragma once

#include <string>
#include <vector>

#include "sluice/notice.h"
#include "sluice/types.h"

// The checks of `sluice doctor`. None of them changes anything in the fleet.
namespace sluice::cli {

struct Finding {
  enum class Severity { ok, warning, failed };

  Severity severity = Severity::ok;
  std::string subject;
  std::string text;
  // Empty if all is well.
  std::string remedy;
};

using Findings = std::vector<Finding>;

// What the checks of the fleet need to know of this machine.
struct Machine {
  std::string id;
  // The length of the machine's usual notice.
  Duration notice{};
  // Whether anything is known to warn of its end.
  bool gets_notice = false;
};

// Finds the platform, and reads each of its sources once.
[[nodiscard]] Machine check_platform(const NoticeOptions& options, Findings& findings);

// Asks the coordinator as a client would, and probes some workers.
void check_fleet(const Endpoint& coordinator, const Security& security, const Machine& machine,
                 Findings& findings);

}  // namespace sluice::cli
