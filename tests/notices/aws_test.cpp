#include "worker/notices/aws.h"

#include <atomic>

#include <fmt/core.h>

#include "tests/base/failure.h"
#include "worker/notices/aws_mock.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using Handler = http::LoopbackServer::Handler;

struct Instance {
  explicit Instance(Handler handler, AwsOptions options = {.timeout = 20s})
      : server(std::move(handler)) {
    options.url = http::parse_base_url(server.url() + "/");
    source = make_aws_source(options);
  }

  http::LoopbackServer server;
  std::unique_ptr<Source> source;
};

// Reads once from a service that hands out tokens, and answers every GET with `reply`.
std::optional<Warning> read_reply(const http::Response& reply) {
  const Instance instance([&](const http::Request& request) {
    return request.method == "PUT" ? http::Response{200, "token"} : reply;
  });
  return instance.source->read({});
}

void expect_time_left(const char* action, const char* time, Duration expected) {
  const TimePoint before = TimePoint::clock::now();
  const auto warning = read_reply({200,
                                   fmt::format(R"({{"action": "{}", "time": "{}"}})", action, time),
                                   {{"date", "Mon, 05 Mar 2001 10:00:00 GMT"}}});
  ASSERT_TRUE(warning);
  EXPECT_TRUE(warning->whole_machine);
  EXPECT_GE(warning->deadline, before + expected) << action << time;
  EXPECT_LE(warning->deadline, TimePoint::clock::now() + expected) << action << time;
}

TEST(Aws, KeepsItsTokenUntilItIsRefused) {
  AwsMock mock("i-0123");
  std::atomic<int> tokens = 0;
  const Instance instance([&](const http::Request& request) {
    tokens += request.method == "PUT" ? 1 : 0;
    return mock.answer(request);
  });
  EXPECT_EQ(instance.source->machine_id({}), "i-0123");
  EXPECT_FALSE(instance.source->read({}));
  EXPECT_EQ(tokens, 1);

  mock.expire_tokens();
  mock.interrupt(wall_now() + 120s);
  EXPECT_TRUE(instance.source->read({}));
  EXPECT_EQ(tokens, 2);
}

TEST(Aws, MeasuresTheDeadlineOnTheServersClock) {
  expect_time_left("terminate", "2001-03-05T10:02:00Z", 119s);
  expect_time_left("stop", "2001-03-05T10:02:00.500Z", 119s);
}

TEST(Aws, HibernationAndBlankOrPastTimesMeanNow) {
  expect_time_left("hibernate", "2001-03-05T10:02:00Z", 0s);
  expect_time_left("terminate", "", 0s);
  expect_time_left("terminate", "2001-03-05T09:00:00Z", 0s);
}

TEST(Aws, AClockThatAgreesSuppliesTheFraction) {
  const WallTime sent = parse_date("2027-03-05T10:00:00Z").value();
  EXPECT_EQ(time_until(sent + 120s, "Fri, 05 Mar 2027 10:00:00 GMT", sent + 250ms), 119750ms);
  EXPECT_EQ(time_until(sent + 120s, "", sent + 20s), 100s);
}

TEST(Aws, BadRepliesAreFailuresAndNeverNotices) {
  for (const char* body : {"<html>Hello</html>", R"({"action": "termin)", "[]", "{}", ""}) {
    EXPECT_FAILS_WITH(read_reply({200, body}), "no known action") << body;
  }
  for (const unsigned status : {301U, 401U, 403U, 429U, 500U}) {
    EXPECT_FAILS_WITH(read_reply({status}), std::to_string(status));
  }
  EXPECT_FAILS_WITH(read_reply({200, std::string(1 << 20, ' ')}), "limit");
}

TEST(Aws, ALaterNotFoundWithdrawsNothing) {
  std::atomic<unsigned> status = 200;
  const Instance instance([&](const http::Request& request) {
    if (request.method == "PUT") return http::Response{200, "token"};
    return http::Response{status.exchange(404), R"({"action": "stop"})"};
  });
  EXPECT_TRUE(instance.source->read({}));
  EXPECT_TRUE(instance.source->read({}));
}

TEST(Aws, GoesWithoutATokenOnlyIfAllowed) {
  const Handler old_service = [](const http::Request& request) {
    return request.method == "PUT" ? http::Response{405} : http::Response{200, "i-1"};
  };
  EXPECT_EQ(Instance(old_service).source->machine_id({}), "i-1");
  const Instance strict(old_service, {.allow_tokenless = false, .timeout = 20s});
  EXPECT_FAILS_WITH(strict.source->machine_id({}), "no token");
}

TEST(Aws, ASilentServiceTimesOutAndPointsToTheHopLimit) {
  std::atomic<bool> released = false;
  const Handler hang = [&](const http::Request&) {
    released.wait(false);
    return http::Response{};
  };
  const Instance instance(hang, {.timeout = 50ms});
  EXPECT_FAILS_WITH(instance.source->read({}), "no answer within 50 ms (in a container");
  released = true;
  released.notify_all();
}

}  // namespace
}  // namespace sluice::notices
