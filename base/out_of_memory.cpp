#include "base/out_of_memory.h"

#include <new>
#include <system_error>

#include <boost/system/system_error.hpp>

namespace sluice {

const char* shortage_of(const std::exception& exception) {
  std::error_code code;
  if (const auto* error = dynamic_cast<const std::system_error*>(&exception)) code = error->code();
  if (const auto* error = dynamic_cast<const boost::system::system_error*>(&exception)) {
    code = error->code();
  }
  // A thread fails to start with this code both if there is no memory for its stack, and if there
  // are too many threads.
  if (code == std::errc::resource_unavailable_try_again) return "out of memory or threads";
  const bool is_bad_alloc = dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
  return is_bad_alloc || code == std::errc::not_enough_memory ? "out of memory" : nullptr;
}

}  // namespace sluice
