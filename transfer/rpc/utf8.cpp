#include "transfer/rpc/utf8.h"

#include <boost/locale/utf.hpp>
#include <fmt/core.h>

namespace sluice::control {

std::string as_utf8(std::string_view bytes) {
  namespace utf = boost::locale::utf;
  std::string text;
  text.reserve(bytes.size());
  for (auto at = bytes.begin(); at != bytes.end();) {
    auto next = at;
    const utf::code_point character = utf::utf_traits<char>::decode(next, bytes.end());
    if (character == utf::illegal || character == utf::incomplete) {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(*at++));
    } else {
      text.append(at, next);
      at = next;
    }
  }
  return text;
}

}  // namespace sluice::control
