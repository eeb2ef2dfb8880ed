#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/logger.h"
#include "sluice/notice.h"
#include "worker/notices/source.h"

namespace sluice::notices {

// All that may be looked at to tell which platform this is. No address is ever tried.
struct Evidence {
  // Goes before the paths of the system's files.
  std::string root;
  // The value of an environment variable, or empty.
  std::function<std::string(const char* name)> variable;
};

[[nodiscard]] Evidence local_evidence();

// Makes the sources that suit the options and the machine, and logs the choice. It reads from none
// of them. Throws Errc::invalid_argument if an option or a vendor's variable is wrong.
[[nodiscard]] std::vector<std::unique_ptr<Source>> choose_sources(const NoticeOptions& options,
                                                                  const Evidence& evidence,
                                                                  const Logger& log);

}  // namespace sluice::notices
