#pragma once

#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

namespace sluice {

// Later releases may add values.
enum class Errc {
  invalid_argument,  // the caller's input or configuration is wrong
  not_found,         // no such key or worker
  no_room,           // the object fits nowhere; nothing was changed
  refused,           // the peer understood, and said no
  unreachable,       // no connection, or it broke or timed out
  protocol,          // the peer is not Sluice, is incompatible, or has another secret
  corrupt,           // a checksum did not match
  cancelled,
  io,         // a local file or socket could not be used
  timed_out,  // the time-out that the caller has set has passed
};

// The one exception that Sluice throws on purpose. `what()` names the cause, for a person.
class Error : public std::runtime_error {
 public:
  Error(Errc code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] static Error lost(const std::string& message) {
    Error error(Errc::not_found, message);
    error.is_lost_ = true;
    return error;
  }

  [[nodiscard]] Errc code() const noexcept { return code_; }

  // With Errc::not_found: the object did exist, and went with the last worker that held it.
  [[nodiscard]] bool is_lost() const noexcept { return is_lost_; }

 private:
  Errc code_;
  bool is_lost_ = false;
};

// Some items of a batch have failed, and all others have succeeded. As an Error, it is the failure
// of the first.
class BatchError : public Error {
 public:
  // `failures` must not be empty.
  explicit BatchError(std::map<std::size_t, Error> failures)
      : Error(failures.begin()->second), failures_(std::move(failures)) {}

  // By the item's index in the batch.
  [[nodiscard]] const std::map<std::size_t, Error>& failures() const noexcept { return failures_; }

 private:
  std::map<std::size_t, Error> failures_;
};

}  // namespace sluice
