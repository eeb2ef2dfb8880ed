#include <mutex>

#include <fmt/core.h>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"
#include "worker/notices/http.h"
#include "worker/notices/sources/kubernetes/api.h"

namespace sluice::notices::kubernetes {
namespace {

using namespace std::chrono_literals;

std::string node_text(int version, const char* uid = "u-1") {
  return fmt::format(R"({{"metadata": {{"uid": "{}", "resourceVersion": "{}"}}}})", uid, version);
}

std::string event_line(const char* type, const std::string& object) {
  return fmt::format(R"({{"type": "{}", "object": {}}})", type, object) + "\n";
}

// A server whose watches end after their set events, for what a real one does only by chance.
class WatchTest : public testing::Test {
 protected:
  WatchTest() { account.write("token", "first\n"); }

  void serve(http::Response object, std::string events = "", unsigned watch_status = 200) {
    const std::scoped_lock lock(mutex_);
    object_ = std::move(object);
    events_ = {watch_status, std::move(events)};
  }

  const Object& next() { return watch_.next(30s, {}); }
  std::string next_version() { return text_at(next().document, "/metadata/resourceVersion"); }

  std::string authorization() {
    const std::scoped_lock lock(mutex_);
    return authorization_;
  }

  ScratchFolder account;

 private:
  http::Response answer(const http::Request& request) {
    const std::scoped_lock lock(mutex_);
    authorization_ = http::header(request.headers, "authorization");
    return request.target == "/nodes/n" ? object_ : events_;
  }

  std::mutex mutex_;
  http::Response object_;
  http::Response events_;
  std::string authorization_;
  http::LoopbackServer server_{[this](const http::Request& request) { return answer(request); }};
  Watch watch_{{server_.url(), account / ""}, "/nodes", "n"};
};

TEST_F(WatchTest, AnEventFromACacheThatLagsUndoesNothing) {
  serve({200, node_text(10)}, event_line("ADDED", node_text(9)));
  EXPECT_EQ(next_version(), "10");
  EXPECT_EQ(next_version(), "10");
}

TEST_F(WatchTest, TakesTheLatestEvent) {
  serve({200, node_text(9)},
        event_line("ADDED", node_text(9)) + event_line("DELETED", node_text(10)));
  EXPECT_FALSE(next().is_deleted);
  EXPECT_TRUE(next().is_deleted);
}

TEST_F(WatchTest, AnObjectThatIsReplacedIsDeleted) {
  serve({200, node_text(1)}, event_line("ADDED", node_text(5, "u-2")));
  EXPECT_FALSE(next().is_deleted);
  EXPECT_TRUE(next().is_deleted);
}

TEST_F(WatchTest, AMissingObjectIsDeletedOnlyIfItWasSeen) {
  serve({404, R"({"message": "nodes \"n\" not found"})"});
  EXPECT_FAILS_WITH(next(), "not found");
  serve({200, node_text(1)}, event_line("ERROR", R"({"message": "too old"})"));
  EXPECT_FALSE(next().is_deleted);
  EXPECT_FAILS_WITH(next(), "too old");
  serve({404});
  EXPECT_TRUE(next().is_deleted);
}

TEST_F(WatchTest, ARefusedWatchFailsEveryReading) {
  serve({200, node_text(1)}, R"({"message": "cannot watch resource nodes"})", 403);
  for (int reading = 0; reading < 2; ++reading) EXPECT_FAILS_WITH(next(), "cannot watch");
}

TEST_F(WatchTest, BadRepliesAreFailuresAndEachRequestHasTheCurrentToken) {
  serve({403, R"({"message": "cannot get resource nodes"})"});
  EXPECT_FAILS_WITH(next(), "cannot get resource nodes");
  EXPECT_EQ(authorization(), "Bearer first");
  account.write("token", "second");
  serve({200, "<html></html>"});
  EXPECT_FAILS_WITH(next(), "not a JSON object");
  EXPECT_EQ(authorization(), "Bearer second");
  serve({200, "{}"});
  EXPECT_FAILS_WITH(next(), "no uid");
}

}  // namespace
}  // namespace sluice::notices::kubernetes
