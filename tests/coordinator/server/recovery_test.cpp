// Broken connections, and coordinators that come and go.

#include <array>
#include <atomic>
#include <future>

#include "tests/coordinator/server/fleet.h"
#include "tests/support/scratch_folder.h"
#include "transfer/net/network.h"
#include "transfer/rpc/codec.h"

namespace sluice::test {
namespace {

using testing::HasSubstr;

// Welcomes each worker in the epoch that the test has set, and may release it at once.
class Pretender {
 public:
  Pretender() {
    endpoint = loop_.listen({}, [this](std::unique_ptr<transfer::Channel> channel) {
      channel_ = std::move(channel);
      channel_->start([this](auto frame) { answer(control::decode(frame)); }, [](const Error&) {});
    });
  }

  ~Pretender() { loop_.stop(); }

  void become(std::uint64_t epoch, bool releases) {
    loop_.post([=, this] {
      channel_.reset();
      epoch_ = epoch;
      releases_ = releases;
    });
  }

  Endpoint endpoint;
  // How often a worker has joined, and has gone on to list what it holds, in each epoch.
  std::array<std::atomic<int>, 3> joins{};
  std::array<std::atomic<int>, 3> listings{};

 private:
  void answer(const control::Envelope& in) {
    if (std::holds_alternative<control::Join>(in.message)) {
      ++joins.at(epoch_);
      channel_->send(control::encode(control::Alive{epoch_}));
      if (releases_) channel_->send(control::encode(control::Release{}));
    }
    if (std::holds_alternative<control::Held>(in.message)) ++listings.at(epoch_);
    if (in.request != 0) channel_->send(control::encode(control::Done{}, in.request));
  }

  transfer::Loop loop_{{}, {}};
  std::unique_ptr<transfer::Channel> channel_;
  std::uint64_t epoch_ = 1;
  bool releases_ = false;
};

class Recovery : public Fleet {
 protected:
  ~Recovery() override { coordinator.reset(); }

  void start_with_journal() {
    restart({.state_dir = scratch / "state"});
    address = coordinator->endpoint();
  }

  void start_again() {
    coordinator.reset();
    restart({.listen = address, .state_dir = scratch / "state"});
  }

  ScratchFolder scratch;
  Endpoint address;
};

TEST_F(Recovery, ACommandFromAnOlderEpochIsRefused) {
  Pretender pretender;
  WorkerOptions options = options_for("a");
  options.coordinator = pretender.endpoint;
  Worker& worker = add(options);
  pretender.become(2, false);
  ASSERT_TRUE(eventually([&] { return pretender.listings[2] > 0; }));

  pretender.become(1, true);
  ASSERT_TRUE(eventually([&] { return pretender.joins[1] >= 3; }));
  EXPECT_EQ(worker.wait_for(0s), std::nullopt);
  pretender.become(2, true);
  expect_released("a");
}

TEST_F(Recovery, ATasksResultWaitsForTheNextCoordinator) {
  start_with_journal();
  auto task = add("a").try_start();
  task->put("k", pattern(1000, 1));
  coordinator.reset();
  stored["k"] = pattern(1000, 2);
  auto put = std::async(std::launch::async, [&] { task->put("k", stored.at("k")); });
  EXPECT_EQ(put.wait_for(500ms), std::future_status::timeout);
  start_again();
  put.get();
  expect_intact();
}

TEST_F(Recovery, TheHostHearsOfTasksThatWentWithTheirWorker) {
  std::mutex mutex;
  std::map<std::string, LostTasks> lost;
  restart({.on_lost_tasks = [&](const LostTasks& tasks) {
    const std::scoped_lock lock(mutex);
    lost[tasks.worker] = tasks;
    throw std::runtime_error("a careless host");
  }});
  std::vector<std::optional<Task>> tasks;
  for (const char* name : {"crashed", "noticed"}) {
    tasks.push_back(add(name).try_start());
    tasks.push_back(workers[name]->try_start());
    // The load travels ahead of the result.
    tasks.back()->put(name, pattern(1));
  }
  client->drain({"noticed"}, 10min);
  workers.clear();
  EXPECT_TRUE(eventually([&] { return client->status().workers.empty(); }));
  coordinator.reset();

  EXPECT_EQ(lost["crashed"].count, 2);
  EXPECT_FALSE(lost["crashed"].should_requeue(0));
  EXPECT_EQ(lost["noticed"].count, 2);
  EXPECT_TRUE(lost["noticed"].preempted);
}

TEST_F(Recovery, WhyNamesEveryLostKeyEvenAfterARestart) {
  start_with_journal();
  add("a");
  fill("a", 150, 10);
  client->drain({"a"});
  workers.erase("a");
  ASSERT_TRUE(eventually([&] { return client->status().workers.empty(); }));
  EXPECT_EQ(client->status().drains.at(0).lost_keys.size(), 100);

  for (int start = 1; start <= 2; ++start) {
    const std::string why = client->why("a");
    for (const auto& [key, bytes] : stored) EXPECT_THAT(why, HasSubstr("lost: " + key + "\n"));
    EXPECT_EQ(why.find("had notice"), why.rfind("had notice"));
    start_again();
  }
}

}  // namespace
}  // namespace sluice::test
