#pragma once

#include <optional>
#include <string>

#include "worker/notices/source.h"

// What a source has said, in the form in which a Feed carries it.
namespace sluice::notices {

struct Reading {
  std::optional<Warning> warning;
  // Why the source could not be read, if it could not.
  std::optional<std::string> failure;

  bool operator==(const Reading&) const = default;
};

// The deadline stays on the monotonic clock, which the processes of a machine have in common.
[[nodiscard]] std::string encode(const Reading& reading);

// Text that `encode` did not make is a failure.
[[nodiscard]] Reading decode_reading(const std::string& text);

}  // namespace sluice::notices
