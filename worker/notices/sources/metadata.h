#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <boost/json/value.hpp>

#include "base/vocabulary.h"
#include "worker/notices/http.h"

// Reading the replies of metadata services. Whatever is wrong with one is thrown as Error.
namespace sluice::notices {

// Throws unless the status is 200. `item` names what was asked for.
void require_ok(const http::Response& reply, std::string_view item);

// The body as one short word, as tokens, ids and states are. An error page is not.
[[nodiscard]] std::string word_in(const http::Response& reply, std::string_view item);

// The zone that the body names, or empty for a machine that is in none.
[[nodiscard]] std::string zone_in(const http::Response& reply);

// The body as JSON, whatever its content type says.
[[nodiscard]] boost::json::value json_in(const http::Response& reply, std::string_view item);

[[noreturn]] void reject_reply(std::string_view item, std::string_view why);

// Null or empty unless `document` is an object with such a field.
[[nodiscard]] const boost::json::value* field(const boost::json::value& document, const char* name);
[[nodiscard]] std::string text_field(const boost::json::value& document, const char* name);

// `date`, taken from `reply`, on our monotonic clock. A blank, unreadable or past date means now.
[[nodiscard]] TimePoint deadline_from(std::string_view date, const http::Response& reply);

}  // namespace sluice::notices
