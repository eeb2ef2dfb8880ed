#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "sluice/error.h"
#include "worker/notices/sources/clouds.h"

namespace sluice::notices {

// A metadata service that wants a session token, as AWS's and Alibaba's do. Thread-safe.
class TokenService {
 public:
  // `token_header` is the vendor's name for the header that carries the token, and `zone_item` its
  // name for the item that has the machine's zone.
  TokenService(CloudOptions options, std::string token_header, std::string zone_item)
      : options_(std::move(options)),
        token_header_(std::move(token_header)),
        zone_item_(std::move(zone_item)) {}

  [[nodiscard]] const std::string& zone_item() const { return zone_item_; }

  // Reads an item under /latest/meta-data/. The status is 200 or 404; any other is thrown as Error.
  [[nodiscard]] http::Response get(const std::string& item, const std::stop_token& stop);

 private:
  // Empty where the service hands out none. Never returns `refused` without asking for a new one.
  std::string token(const std::optional<std::string>& refused, const std::stop_token& stop);
  std::string fetch_token(bool is_required, const std::stop_token& stop) const;

  const CloudOptions options_;
  const std::string token_header_;
  const std::string zone_item_;
  std::mutex mutex_;
  std::string token_;
  std::optional<Error> failure_;
  TimePoint renew_at_ = TimePoint::min();
};

// Polls one item, for which 404 means no warning. `interpret` gets every other reply.
using Interpret =
    std::function<std::optional<Warning>(const http::Response&, std::string_view item)>;
[[nodiscard]] std::unique_ptr<Source> make_item_source(Source::Traits traits,
                                                       std::shared_ptr<TokenService> service,
                                                       std::string item, Interpret interpret);

}  // namespace sluice::notices
