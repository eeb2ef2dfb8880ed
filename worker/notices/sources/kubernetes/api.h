#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include <boost/json/value.hpp>

#include "worker/notices/dates.h"

// Reading from the Kubernetes API, as the pod's service account. libcurl does the HTTP and the TLS.
// Failures are thrown as Error: `refused` without access, and `not_found` for a missing object.
namespace sluice::notices::kubernetes {

inline constexpr Duration kRequestTimeout = std::chrono::seconds{2};

struct Server {
  // Such as "https://10.96.0.1:443".
  std::string url;
  // The folder with the service account's `token` and `ca.crt`.
  std::string account;
};

// An object or a list, as the server last showed it.
struct Object {
  boost::json::value document;
  // How far the server's clock is ahead of ours.
  WallTime::duration clock_offset{};
  bool is_deleted = false;

  [[nodiscard]] WallTime now() const { return wall_now() + clock_offset; }
  // A time of the server's on our monotonic clock, or now if it has passed.
  [[nodiscard]] TimePoint to_deadline(WallTime when) const {
    return to_monotonic(when - clock_offset);
  }
};

// The value, the text and the list at a JSON pointer, such as "/spec/nodeName". Null or empty if
// there is none.
[[nodiscard]] const boost::json::value* value_at(const boost::json::value& document,
                                                 const char* pointer);
[[nodiscard]] std::string text_at(const boost::json::value& document, const char* pointer);
[[nodiscard]] const boost::json::array& list_at(const boost::json::value& document,
                                                const char* pointer);

[[nodiscard]] Object get(const Server& server, const std::string& path, Duration timeout,
                         const std::stop_token& stop);

class Request;

// Follows one object by a watch, which costs the server less than polling, and has no delay.
class Watch {
 public:
  // `collection` is a path such as "/api/v1/nodes".
  Watch(Server server, std::string collection, std::string name);
  ~Watch();

  // Returns the object as soon as it has changed, and after `wait` at the latest. The first call
  // does not wait. An object that is deleted, or replaced by one of the same name, stays deleted.
  [[nodiscard]] const Object& next(Duration wait, const std::stop_token& stop);

 private:
  void fetch(const std::stop_token& stop);
  // Returns whether any had arrived.
  bool apply_events();
  void apply(const std::string& line);
  void update(Object object);

  const Server server_;
  const std::string collection_;
  const std::string name_;
  // Its document is null until the first answer.
  Object object_;
  std::unique_ptr<Request> stream_;
};

}  // namespace sluice::notices::kubernetes
