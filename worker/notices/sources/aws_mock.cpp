#include "worker/notices/sources/aws_mock.h"

#include <fmt/chrono.h>

namespace sluice::notices {
namespace {

std::tm utc(WallTime time) {
  return fmt::gmtime(std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count());
}

http::Response reply(unsigned status, std::string body = {}) {
  return {status,
          std::move(body),
          {{"date", fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", utc(wall_now()))}}};
}

}  // namespace

http::Response AwsMock::answer(const http::Request& request) {
  const std::scoped_lock lock(mutex_);
  const std::string token = fmt::format("{}-token-{}", instance_id_, token_generation_);
  if (request.method == "PUT" && request.target == "/latest/api/token") {
    const bool has_lifetime = request.headers.contains("x-aws-ec2-metadata-token-ttl-seconds");
    return has_lifetime ? reply(200, token) : reply(400);
  }
  if (request.method != "GET") return reply(405);
  if (http::header(request.headers, "x-aws-ec2-metadata-token") != token) return reply(401);
  if (request.target == "/latest/meta-data/instance-id") return reply(200, instance_id_);
  if (request.target == "/latest/meta-data/spot/instance-action" && ends_at_) {
    return reply(200,
                 fmt::format(R"({{"action": "terminate", "time": "{:%FT%T}Z"}})", utc(*ends_at_)));
  }
  return reply(404);
}

void AwsMock::interrupt(WallTime when) {
  const std::scoped_lock lock(mutex_);
  ends_at_ = when;
}

void AwsMock::expire_tokens() {
  const std::scoped_lock lock(mutex_);
  ++token_generation_;
}

}  // namespace sluice::notices
