#include "worker/notices/sources/token_service.h"

#include "worker/notices/sources/metadata.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

constexpr auto kTokenLifetime = 3600s;
constexpr auto kRenewEarly = 60s;
// A failed token request is cached for this long, so that the threads that waited for it do not
// each repeat it.
constexpr auto kFailureLasts = 250ms;

class ItemSource final : public Source {
 public:
  ItemSource(Traits traits, std::shared_ptr<TokenService> service, std::string item,
             Interpret interpret)
      : Source(std::move(traits)),
        service_(std::move(service)),
        item_(std::move(item)),
        interpret_(std::move(interpret)) {}

  std::optional<Warning> read(const std::stop_token& stop) override {
    const http::Response reply = service_->get(item_, stop);
    return reply.status == 404 ? std::nullopt : interpret_(reply, item_);
  }

  std::string machine_id(const std::stop_token& stop) override {
    return word_in(service_->get("instance-id", stop), "instance-id");
  }

  std::string zone(const std::stop_token& stop) override {
    return zone_in(service_->get(service_->zone_item(), stop));
  }

 private:
  std::shared_ptr<TokenService> service_;
  std::string item_;
  Interpret interpret_;
};

}  // namespace

http::Response TokenService::get(const std::string& item, const std::stop_token& stop) {
  const auto get_with = [&](const std::string& token) {
    http::Request request{.target = "/latest/meta-data/" + item};
    if (!token.empty()) request.headers[token_header_] = token;
    return http::fetch(options_.url, request, options_.timeout, stop);
  };
  const std::string first = token(std::nullopt, stop);
  http::Response reply = get_with(first);
  // AWS refuses a lapsed token with 401. Alibaba does not say how it does.
  if (reply.status == 401 || reply.status == 403) reply = get_with(token(first, stop));
  if (reply.status != 404) require_ok(reply, item);
  return reply;
}

std::string TokenService::token(const std::optional<std::string>& refused,
                                const std::stop_token& stop) {
  const std::scoped_lock lock(mutex_);
  if (TimePoint::clock::now() >= renew_at_ || (!failure_ && refused == token_)) {
    try {
      token_ = fetch_token(/*is_required=*/refused.has_value(), stop);
      failure_.reset();
    } catch (const Error& error) {
      failure_ = error;
    }
    renew_at_ = TimePoint::clock::now() + (failure_ ? kFailureLasts : kTokenLifetime - kRenewEarly);
  }
  if (failure_) throw Error(*failure_);
  return token_;
}

std::string TokenService::fetch_token(bool is_required, const std::stop_token& stop) const {
  const http::Request request{
      "PUT",
      "/latest/api/token",
      {{token_header_ + "-ttl-seconds", std::to_string(kTokenLifetime.count())}}};
  http::Response reply;
  try {
    reply = http::fetch(options_.url, request, options_.timeout, stop);
  } catch (const Error&) {
    // Behind a hop limit of 1, as in a container, this answer alone never arrives.
    if (options_.allow_tokenless && !is_required) return "";
    throw;
  }
  const bool no_tokens_here = reply.status == 403 || reply.status == 404 || reply.status == 405;
  return no_tokens_here && options_.allow_tokenless ? "" : word_in(reply, "a token");
}

std::unique_ptr<Source> make_item_source(Source::Traits traits,
                                         std::shared_ptr<TokenService> service, std::string item,
                                         Interpret interpret) {
  return std::make_unique<ItemSource>(std::move(traits), std::move(service), std::move(item),
                                      std::move(interpret));
}

}  // namespace sluice::notices
