#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bucket.h"
#include "base/vocabulary.h"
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

struct BucketCheck {
  std::optional<BucketAddress> address;
  std::string credentials_command;
  // A coordinator has its lease.
  bool is_in_use = false;
  bool may_probe = true;
};

// The address must be set. Returns the measurement of the path, if the bucket can be used.
std::optional<ProbeResult> check_bucket(const BucketCheck& check, Findings& findings);

// Asks the coordinator as a client would, and probes some workers. It checks the fleet's bucket, or
// else the given one.
void check_fleet(const Endpoint& coordinator, const Security& security, const Machine& machine,
                 BucketCheck bucket, Findings& findings);

}  // namespace sluice::cli
