#include <atomic>

#include <fmt/core.h>

#include "tests/worker/notices/service.h"
#include "worker/notices/sources/aws_mock.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

bool starts_at_once(const std::optional<Warning>& warning) { return warning && warning->at_once; }

constexpr std::size_t kAutoScaling = 1;
constexpr std::size_t kAwsMaintenance = 2;
constexpr std::size_t kRebalance = 3;

TEST(Aws, SharesOneTokenUntilItIsRefused) {
  AwsMock mock("i-0123");
  std::atomic<int> tokens = 0;
  const http::LoopbackServer server([&](const http::Request& request) {
    tokens += request.method == "PUT" ? 1 : 0;
    return mock.answer(request);
  });
  const Sources sources =
      make_aws_sources({.url = http::parse_base_url(server.url()), .timeout = 20s});
  EXPECT_EQ(sources[0]->machine_id({}), "i-0123");
  for (const auto& source : sources) EXPECT_FALSE(source->read({}));
  EXPECT_EQ(tokens, 1);

  mock.expire_tokens();
  mock.interrupt(wall_now() + 120s);
  EXPECT_TRUE(sources[0]->read({}));
  EXPECT_FALSE(sources[kRebalance]->read({}));
  EXPECT_EQ(tokens, 2);
}

TEST(Aws, SpotActionsAreMeasuredOnTheServersClock) {
  Service aws(make_aws_sources);
  const auto expect = [&](const char* action, const char* time, Duration left) {
    SCOPED_TRACE(fmt::format("{} at {}", action, time));
    aws.set("instance-action", fmt::format(R"({{"action": "{}", "time": "{}"}})", action, time));
    aws.expect_time_left(left, Deadline::firm);
  };
  expect("terminate", "2001-03-05T10:02:00Z", 119s);
  expect("stop", "2001-03-05T10:02:00.500Z", 119s);
  expect("hibernate", "2001-03-05T10:02:00Z", 0s);
  expect("terminate", "", 0s);
  expect("terminate", "2001-03-05T09:00:00Z", 0s);
}

TEST(Aws, AutoScalingHoldsOnlyWhereTheGraceSaysThatThereIsAHook) {
  Service aws(make_aws_sources);
  for (const char* state : {"InService", "Standby", "Detached", "Warmed:Running"}) {
    aws.set("lifecycle", state);
    EXPECT_FALSE(aws.read(kAutoScaling)) << state;
  }
  for (const char* state :
       {"Terminated", "Warmed:Terminated", "Warmed:Stopped", "Warmed:Hibernated"}) {
    aws.set("lifecycle", state);
    EXPECT_TRUE(starts_at_once(aws.read(kAutoScaling))) << state;
  }

  Service hooked(make_aws_sources, {.grace = 10min});
  hooked.set("lifecycle", "Terminated");
  hooked.expect_time_left(10min, Deadline::assumed, kAutoScaling);
  EXPECT_FALSE(starts_at_once(hooked.read(kAutoScaling)));
}

TEST(Aws, MaintenanceCountsOnlyActiveEvents) {
  Service aws(make_aws_sources);
  const auto event = [](const char* code, const char* state, const char* time) {
    return fmt::format(R"({{"Code": "{}", "State": "{}", "NotBefore": "5 Mar 2001 {} GMT"}})", code,
                       state, time);
  };
  const std::string harmless = event("instance-stop", "canceled", "10:01:00") + "," +
                               event("system-reboot", "completed", "09:00:00");
  for (const std::string& list : {std::string(), harmless}) {
    aws.set("maintenance", "[" + list + "]");
    EXPECT_FALSE(aws.read(kAwsMaintenance));
  }
  for (const char* code : {"instance-stop", "instance-retirement", "instance-reboot",
                           "system-reboot", "system-maintenance"}) {
    aws.set("maintenance", fmt::format("[{},{},{}]", event(code, "active", "12:00:00"), harmless,
                                       event(code, "active", "10:10:00")));
    aws.expect_time_left(599s, Deadline::firm, kAwsMaintenance);
  }
}

TEST(Aws, AnEventFromBeforeTheBootIsAHintAndHidesNoOther) {
  Service aws(make_aws_sources);
  const auto event = [](const char* start) {
    return fmt::format(R"({{"Code": "system-reboot", "NotBefore": "{} GMT"}})", start);
  };
  const std::string over = event("5 Mar 1990 10:00:00");
  aws.set("maintenance", "[" + over + "]");
  const Warning hint = aws.read(kAwsMaintenance).value_or(Warning{});
  EXPECT_TRUE(hint.whole_machine);
  EXPECT_FALSE(hint.deadline);
  aws.set("maintenance", fmt::format("[{},{}]", over, event("5 Mar 2001 10:10:00")));
  aws.expect_time_left(599s, Deadline::firm, kAwsMaintenance);
  aws.set("maintenance", "[" + event("5 Mar 2001 09:59:59") + "]");
  aws.expect_time_left(0s, Deadline::firm, kAwsMaintenance);
}

TEST(Aws, TheTimeOfARebalanceRecommendationIsNoDeadline) {
  Service aws(make_aws_sources);
  aws.set("rebalance", R"({"noticeTime": "2001-03-05T09:41:00Z"})");
  const Warning hint = aws.read(kRebalance).value_or(Warning{});
  EXPECT_TRUE(hint.whole_machine);
  EXPECT_FALSE(hint.deadline);
}

TEST(Aws, BadRepliesAreFailuresAndNeverNotices) {
  Service aws(make_aws_sources);
  aws.expect_bad_replies_to_fail("instance-action");
  aws.expect_bad_replies_to_fail("lifecycle", kAutoScaling);
  aws.expect_bad_replies_to_fail("maintenance", kAwsMaintenance);
  aws.expect_bad_replies_to_fail("rebalance", kRebalance);
}

TEST(Aws, GoesWithoutATokenOnlyIfAllowed) {
  for (const unsigned status : {403U, 404U, 405U}) {
    Service lax(make_aws_sources);
    Service strict(make_aws_sources, {.allow_tokenless = false});
    lax.set("api/token", "", status);
    strict.set("api/token", "", status);
    EXPECT_FALSE(lax.read());
    EXPECT_FAILS_WITH(strict.read(), "a token got status");
  }
}

TEST(Aws, GoesWithoutATokenThatNeverArrives) {
  std::atomic<unsigned> status = 404;
  const http::LoopbackServer server([&](const http::Request& request) {
    // An oversized reply fails as one that never comes does, without holding this server up.
    return request.method == "PUT" ? http::Response{200, std::string(1 << 20, 't')}
                                   : http::Response{status};
  });
  CloudOptions options{.url = http::parse_base_url(server.url()), .timeout = 20s};
  const Sources lax = make_aws_sources(options);
  EXPECT_FALSE(lax[0]->read({}));
  options.allow_tokenless = false;
  EXPECT_FAILS_WITH(make_aws_sources(options)[0]->read({}), "api/token");
  status = 401;
  EXPECT_FAILS_WITH(lax[0]->read({}), "api/token");
}

TEST(Aws, ASilentServiceTimesOut) {
  std::atomic<bool> released = false;
  const http::LoopbackServer server([&](const http::Request&) {
    released.wait(false);
    return http::Response{};
  });
  const Sources sources =
      make_aws_sources({.url = http::parse_base_url(server.url()), .timeout = 50ms});
  EXPECT_FAILS_WITH(sources[0]->read({}), "no answer within 50 ms");
  released = true;
  released.notify_all();
}

TEST(Alibaba, ReadsATimeAndBothSpellingsOfNoNotice) {
  Service alibaba(make_alibaba_sources);
  EXPECT_FALSE(alibaba.read());
  const std::string item = "meta-data/instance/spot/termination-time";
  alibaba.set(item, "");
  EXPECT_FALSE(alibaba.read());
  alibaba.set(item, "2001-03-05T10:05:00Z\n");
  alibaba.expect_time_left(299s, Deadline::firm);
  alibaba.expect_bad_replies_to_fail(item);
}

TEST(Gcp, HoldsOnlyWithAGraceThatWasSeenToBegin) {
  for (const auto grace : {std::optional<Duration>(), std::optional<Duration>(120s)}) {
    Service gcp(make_gcp_sources, {.grace = grace});
    gcp.set("preempted", "TRUE");
    gcp.expect_time_left(grace.value_or(30s), Deadline::assumed);
    EXPECT_EQ(starts_at_once(gcp.read()), !grace);
    EXPECT_EQ(gcp.read().value_or(Warning{}).if_old, Warning::IfOld::at_once);
  }
}

TEST(Gcp, ALiveMigrationIsNoNotice) {
  Service gcp(make_gcp_sources);
  for (const char* value : {"NONE", "MIGRATE_ON_HOST_MAINTENANCE"}) {
    gcp.set("maintenance-event", value);
    EXPECT_FALSE(gcp.read(1)) << value;
  }
  for (const char* value : {"TERMINATE_ON_HOST_MAINTENANCE", "SHUTDOWN_ON_HOST_MAINTENANCE"}) {
    gcp.set("maintenance-event", value);
    gcp.expect_time_left(1h, Deadline::assumed, 1);
  }
}

TEST(Gcp, BadRepliesAreFailuresAndNeverNotices) {
  Service gcp(make_gcp_sources);
  EXPECT_FAILS_WITH(gcp.read(), "404");
  gcp.expect_bad_replies_to_fail("preempted");
  gcp.expect_bad_replies_to_fail("maintenance-event", 1);
}

class Azure : public testing::Test {
 protected:
  Azure() { azure.set("compute/name", "pool_1"); }

  void schedule(const char* type, const char* resources,
                const char* time = "Mon, 05 Mar 2001 10:00:30 GMT",
                const char* status = "Scheduled") {
    azure.set("scheduledevents",
              fmt::format(R"({{"DocumentIncarnation": 7, "Events": [{{"EventId": "e-1",
                  "EventType": "{}", "Resources": [{}], "NotBefore": "{}", "EventStatus": "{}"}}]}})",
                          type, resources, time, status));
  }

  Service azure{make_azure_sources, {.acknowledge = true}};
};

TEST_F(Azure, HearsOnlyWhatCostsThisVmItsMemory) {
  for (const char* type : {"Preempt", "Terminate", "Redeploy", "Reboot"}) {
    schedule(type, R"("pool_0", "POOL_1")");
    azure.expect_time_left(29s, Deadline::assumed);
  }
  schedule("Preempt", R"("pool_12")");
  EXPECT_FALSE(azure.read());
  schedule("Freeze", R"("pool_1")");
  EXPECT_FALSE(azure.read());
}

TEST_F(Azure, ReadsIsoDatesAndTakesAStartedEventForNow) {
  schedule("Preempt", R"("pool_1")", "2001-03-05T10:00:30Z");
  azure.expect_time_left(29s, Deadline::assumed);
  schedule("Reboot", R"("pool_1")", "", "Started");
  azure.expect_time_left(0s, Deadline::assumed);
}

TEST_F(Azure, OnlyAStartedEventThatAVmComesBackFromMayBeOver) {
  const auto may_be_over = [&](const char* type, const char* status) {
    schedule(type, R"("pool_1")", "", status);
    return azure.read().value_or(Warning{}).if_old == Warning::IfOld::hint;
  };
  EXPECT_TRUE(may_be_over("Reboot", "Started"));
  EXPECT_TRUE(may_be_over("Redeploy", "Started"));
  EXPECT_FALSE(may_be_over("Reboot", "Scheduled"));
  EXPECT_FALSE(may_be_over("Preempt", "Started"));
}

TEST_F(Azure, OnlyAGoodListWithoutTheEventEndsIt) {
  schedule("Preempt", R"("pool_1")");
  EXPECT_TRUE(azure.read());
  azure.expect_bad_replies_to_fail("scheduledevents");
  azure.set("scheduledevents", R"({"DocumentIncarnation": 8})");
  EXPECT_TRUE(azure.read());
  azure.set("scheduledevents", R"({"DocumentIncarnation": 9, "Events": []})");
  EXPECT_FALSE(azure.read());
}

TEST_F(Azure, AcknowledgesOnlyWhenEveryListedVmIsDone) {
  Source& source = *azure.sources[0];
  schedule("Freeze", R"("pool_1")");
  source.drained("pool_1", {"pool_1"});
  schedule("Reboot", R"("pool_1", "pool_2")");
  source.drained("pool_1", {"pool_1"});
  source.drained("pool_1", {"pool_2"});
  EXPECT_THAT(azure.received("POST"), IsEmpty());
  source.drained("renamed", {"renamed", "pool_2"});
  EXPECT_THAT(azure.received("POST"), ElementsAre(R"({"StartRequests": [{"EventId": "e-1"}]})"));
}

TEST_F(Azure, DoesNotAcknowledgeUnlessAskedTo) {
  Service quiet(make_azure_sources);
  quiet.sources[0]->drained("pool_1", {"pool_1"});
  EXPECT_THAT(quiet.received("GET"), IsEmpty());
  EXPECT_THAT(quiet.received("POST"), IsEmpty());
}

TEST(AzureStart, WaitsLongerEachTimeForTheFirstAnswer) {
  std::atomic<bool> released = false;
  const http::LoopbackServer server([&](const http::Request& request) {
    if (request.target.find("scheduledevents") != std::string::npos) released.wait(false);
    return http::Response{200, "pool_1"};
  });
  const Sources sources =
      make_azure_sources({.url = http::parse_base_url(server.url()), .timeout = 500ms});
  EXPECT_FAILS_WITH(sources[0]->read({}), "no answer within 1.0 s");
  EXPECT_FAILS_WITH(sources[0]->read({}), "no answer within 2.0 s");
  released = true;
  released.notify_all();
}

}  // namespace
}  // namespace sluice::notices
