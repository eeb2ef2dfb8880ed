#include "base/check.h"

#include <stdexcept>

#include <fmt/core.h>

namespace sluice {

void check_failed(const char* condition, const char* file, int line) {
  throw std::logic_error(fmt::format("bug in Sluice: {} is false at {}:{}", condition, file, line));
}

}  // namespace sluice
