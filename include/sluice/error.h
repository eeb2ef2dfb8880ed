#pragma once

#include <stdexcept>
#include <string>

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
  io,  // a local file or socket could not be used
};

// The one exception that Sluice throws on purpose. `what()` names the cause, for a person.
class Error : public std::runtime_error {
 public:
  Error(Errc code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Errc code() const noexcept { return code_; }

 private:
  Errc code_;
};

}  // namespace sluice
