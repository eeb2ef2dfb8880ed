#include "worker/notices/feed.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <gtest/gtest.h>
#include <unistd.h>

namespace sluice::notices {
namespace {

using namespace std::chrono_literals;

// Follows a feed in which each reading is the name of whoever took it.
class Reader {
 public:
  explicit Reader(std::string name, const std::string& topic = "a", Duration patience = 1min)
      : name_(std::move(name)),
        feed_{.topic = topic.empty() ? "" : topic + std::to_string(::getpid()),
              .patience = patience,
              .read = [this] { return read(); },
              .on_reading = [this](const std::string& reading) { return take(reading); }} {}

  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { set_hanging(false); }

  // Waits for a further reading by `name`.
  [[nodiscard]] bool hears(const std::string& name) {
    std::unique_lock lock(mutex_);
    heard_.clear();
    return changed_.wait_for(lock, 30s, [&] { return heard_ == name; });
  }

  void set_hanging(bool hangs) {
    hangs_ = hangs;
    hangs_.notify_all();
  }

  [[nodiscard]] int readings() const { return readings_; }

 private:
  std::string read() {
    hangs_.wait(true);
    ++readings_;
    return name_;
  }

  Duration take(const std::string& reading) {
    const std::scoped_lock lock(mutex_);
    heard_ = reading;
    changed_.notify_all();
    return 5ms;
  }

  std::string name_;
  Feed feed_;
  std::atomic<bool> hangs_ = false;
  std::atomic<int> readings_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string heard_;
  std::jthread thread_{[this](const std::stop_token& stop) { follow(feed_, stop); }};
};

TEST(Feed, OnlyTheFirstWorkerReadsAndAnotherTakesOverWhenItExits) {
  std::optional<Reader> first(std::in_place, "first");
  ASSERT_TRUE(first->hears("first"));
  Reader second("second");
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(second.hears("first"));
  EXPECT_EQ(second.readings(), 0);

  first.reset();
  ASSERT_TRUE(second.hears("second"));
  EXPECT_TRUE(Reader("third").hears("second"));
}

TEST(Feed, AWorkerReadsForItselfWhileThePublisherIsSilent) {
  Reader first("first");
  ASSERT_TRUE(first.hears("first"));
  Reader second("second", "a", 50ms);
  ASSERT_TRUE(second.hears("first"));
  first.set_hanging(true);
  EXPECT_TRUE(second.hears("second"));
  EXPECT_TRUE(Reader("third", "a", 50ms).hears("third"));
  first.set_hanging(false);
  EXPECT_TRUE(second.hears("first"));
}

TEST(Feed, OtherTopicsAndEmptyOnesAreNotShared) {
  Reader first("first");
  Reader unshared("unshared", "");
  ASSERT_TRUE(first.hears("first") && unshared.hears("unshared"));
  EXPECT_TRUE(Reader("other", "b").hears("other"));
  EXPECT_TRUE(Reader("alone", "").hears("alone"));
}

}  // namespace
}  // namespace sluice::notices
