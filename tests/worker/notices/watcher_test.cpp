#include "worker/notices/watcher.h"

#include <atomic>
#include <csignal>
#include <future>
#include <map>

#include <gmock/gmock.h>

#include "worker/notices/reading.h"
#include "worker/notices/sources/aws_mock.h"

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

TEST(WatcherTest, HearsThePlatformAndSigtermTogether) {
  AwsMock mock("i-7");
  const http::LoopbackServer server(std::bind_front(&AwsMock::answer, &mock));
  std::map<std::string, Notice> heard;
  std::promise<void> both;
  {
    Watcher watcher({.source = NoticeSource::aws, .metadata_url = server.url(), .grace = 45s}, {});
    ASSERT_EQ(std::raise(SIGTERM), 0);  // A signal before `start` is kept.
    watcher.start({.on_notice = [&](const Notice& notice) {
      if (heard.emplace(notice.source, notice).second && heard.size() == 2) both.set_value();
    }});
    EXPECT_EQ(watcher.machine_id(), "i-7");
    mock.interrupt(wall_now() + 120s);
    ASSERT_EQ(both.get_future().wait_for(20s), std::future_status::ready);
  }
  EXPECT_NEAR(to_seconds(*heard["signal"].time_left), 45, 10);
  EXPECT_FALSE(heard["signal"].whole_machine);
  EXPECT_NEAR(to_seconds(*heard["aws"].time_left), 120, 20);
  EXPECT_TRUE(heard["aws"].whole_machine);
  EXPECT_TRUE(heard["aws"].firm);
  EXPECT_FALSE(heard["signal"].firm);
}

TEST(WatcherTest, KeepsAskingForTheMachinesIdAndSharesIt) {
  AwsMock mock("i-7");
  std::atomic<bool> is_up = false;
  std::atomic<int> answers = 0;
  const http::LoopbackServer server([&](const http::Request& request) {
    if (!is_up) return http::Response{503};
    answers += request.target.ends_with("instance-id") ? 1 : 0;
    return mock.answer(request);
  });
  const NoticeOptions options{.source = NoticeSource::aws, .metadata_url = server.url()};
  std::promise<std::string> late;
  Watcher first(options, {});
  EXPECT_EQ(first.machine_id(), "");
  first.start(
      {.on_identified = [&](const std::string& machine, const Site&) { late.set_value(machine); }});
  is_up = true;
  auto identified = late.get_future();
  ASSERT_EQ(identified.wait_for(30s), std::future_status::ready);
  EXPECT_EQ(identified.get(), "i-7");
  EXPECT_EQ(Watcher(options, {}).machine_id(), "i-7");
  EXPECT_EQ(answers, 1);
}

TEST(Reading, ReachesAnotherWorkerWhole) {
  const Warning warning{.deadline = TimePoint::clock::now(),
                        .whole_machine = true,
                        .firm = true,
                        .at_once = true,
                        .lead = 1h,
                        .shortens_lead = true,
                        .event = "e-\xff",
                        .if_old = Warning::IfOld::hint};
  for (const Reading& reading : {Reading{}, Reading{Warning{}}, Reading{warning},
                                 Reading{.failure = "a \"quoted\"\nline"}}) {
    EXPECT_EQ(decode_reading(encode(reading)), reading);
  }
  EXPECT_TRUE(decode_reading("{}").failure);
}

}  // namespace
}  // namespace sluice::notices
