#pragma once

#include <string>

#include <gmock/gmock.h>

#include "base/logger.h"

namespace sluice::notices {

class Logged : public testing::Test {
 protected:
  std::string log;
  Logger logger{[this](LogLevel, std::string_view line) { log.append(line) += '\n'; }};
};

}  // namespace sluice::notices
