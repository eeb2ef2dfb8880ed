#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cli/settings/settings.h"
#include "sluice/log.h"

namespace sluice::cli {

// Writes timestamped lines to standard error, as "log_level" and "log_format" ask. The functions
// that it returns may outlive it.
class Log {
 public:
  explicit Log(const Settings& settings);

  [[nodiscard]] LogSink sink() const;

  // With a path, every decision but those at debug level also goes to that file, as JSON.
  [[nodiscard]] std::function<void(const Decision&)> decisions(const std::string& event_log) const;

 private:
  class Writer;
  std::shared_ptr<Writer> standard_error_;
};

}  // namespace sluice::cli
