#include "transfer/net/channel.h"

#include <deque>
#include <future>

#include <gmock/gmock.h>

#include "tests/transfer/support.h"
#include "transfer/net/hello.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using testing::Proxy;
using testing::RawSocket;
using ::testing::ThrowsMessage;

// Sends every frame back, and keeps the cause of the first channel's end.
class EchoServer {
 public:
  explicit EchoServer(const Security& security = {})
      : loop_(security, {}), endpoint_(loop_.listen({}, [this](auto c) { echo(std::move(c)); })) {}
  ~EchoServer() { loop_.stop(); }

  [[nodiscard]] Endpoint endpoint() const { return endpoint_; }
  [[nodiscard]] int frames() const { return frames_; }
  Error first_end() { return ended_.get_future().get(); }

 private:
  void echo(std::unique_ptr<Channel> accepted) {
    Channel& channel = *channels_.emplace_back(std::move(accepted));
    channel.start(
        [&](std::span<const std::uint64_t> frame) {
          ++frames_;
          channel.send({frame.begin(), frame.end()});
        },
        [this, first = channels_.size() == 1](const Error& cause) {
          if (first) ended_.set_value(cause);
        });
  }

  Loop loop_;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::promise<Error> ended_;
  std::atomic<int> frames_ = 0;
  Endpoint endpoint_;
};

// Returns the first answer to `frame`, or throws the cause of the failure.
Frame ask(const Endpoint& server, const Security& security, const Frame& frame) {
  std::promise<Frame> answer;
  const auto fail = [&](const Error& error) {
    answer.set_exception(std::make_exception_ptr(error));
  };
  Loop loop(security, {});
  std::unique_ptr<Channel> channel;
  loop.connect(
      server,
      [&](std::unique_ptr<Channel> connected) {
        channel = std::move(connected);
        channel->start(
            [&](std::span<const std::uint64_t> got) {
              channel.reset();
              answer.set_value({got.begin(), got.end()});
            },
            fail);
        channel->send(frame);
      },
      fail);
  auto result = answer.get_future();
  result.wait();
  loop.stop();
  return result.get();
}

auto fails_with(const char* text) { return ThrowsMessage<Error>(HasSubstr(text)); }

TEST(Channel, CarriesSmallAndLargeFramesWithAndWithoutTls) {
  for (const char* secret : {"", "a secret"}) {
    EchoServer server({secret});
    for (const Frame& frame : {Frame{1, 2, 3}, Frame(1'000'000, 7)}) {
      EXPECT_TRUE(ask(server.endpoint(), {secret}, frame) == frame);
    }
  }
}

TEST(Channel, NamesAWrongOrMissingSecret) {
  EchoServer locked({"right"});
  EchoServer open;
  EXPECT_THAT([&] { ask(locked.endpoint(), {"wrong"}, {1}); }, fails_with("different secrets"));
  EXPECT_THAT([&] { ask(locked.endpoint(), {}, {1}); }, fails_with("this side has none"));
  EXPECT_THAT([&] { ask(open.endpoint(), {"right"}, {1}); }, fails_with("the peer has none"));
  EXPECT_EQ(locked.frames() + open.frames(), 0);
}

TEST(Channel, NamesAStrangerAndAClosedPort) {
  Endpoint address;
  {
    const RawSocket listener;
    address = listener.listen_anywhere();
    const std::jthread web_server([&] {
      const RawSocket client(listener.accept_one());
      client.write("HTTP/1.1 400 Bad Request\r\n\r\n");
      while (!client.read_some().empty()) continue;
    });
    EXPECT_THAT([&] { ask(address, {}, {1}); }, fails_with("not Sluice"));
  }
  EXPECT_THAT([&] { ask(address, {}, {1}); }, fails_with("refused"));
}

TEST(Channel, NeedsVersionsThatOverlapAndTheSameService) {
  EXPECT_NO_THROW(check_hello({}, encode(Hello{.oldest_version = 1, .newest_version = 9})));
  EXPECT_THAT([] { check_hello({}, encode(Hello{.oldest_version = 8, .newest_version = 9})); },
              fails_with("versions 8 to 9"));
  EXPECT_THAT([] { check_hello({}, encode(Hello{.service = Service::data})); },
              fails_with("wrong port"));
}

TEST(Channel, RefusesToListenBeyondLoopbackWithoutASecret) {
  Loop loop({}, {});
  EXPECT_THAT([&] { loop.listen({"0.0.0.0"}, {}); }, fails_with("--secret-file"));
}

TEST(Channel, ClosesAtAFlippedByte) {
  for (const char* secret : {"", "a secret"}) {
    EchoServer server({secret});
    const Proxy proxy(server.endpoint(), {.flip_at = 5000});
    EXPECT_THROW(ask(proxy.endpoint(), {secret}, Frame(1000)), Error);
    EXPECT_EQ(server.first_end().code(), Errc::corrupt);
    EXPECT_EQ(server.frames(), 0);
  }
}

TEST(Channel, RefusesAnOversizedFrameFromItsPrefix) {
  EchoServer server;
  // The top byte of the first length after the hello.
  const Proxy proxy(server.endpoint(), {.flip_at = 8 + 8 + (8 * encode(Hello{}).size()) + 3});
  EXPECT_THROW(ask(proxy.endpoint(), {}, {1}), Error);
  EXPECT_THAT(server.first_end().what(), HasSubstr("over the limit"));
}

TEST(Channel, ServesAPeerAmongSilentStrangers) {
  EchoServer server;
  const std::deque<RawSocket> strangers(300);
  for (const RawSocket& stranger : strangers) ASSERT_TRUE(stranger.connect_to(server.endpoint()));
  EXPECT_EQ(ask(server.endpoint(), {}, {4}), Frame{4});
}

TEST(Channel, FinishDeliversWhatIsQueued) {
  EchoServer server;
  Loop loop({}, {});
  loop.connect(
      server.endpoint(),
      [](std::unique_ptr<Channel> channel) {
        for (int i = 0; i < 100; ++i) channel->send(Frame(5000));
        channel->finish();
      },
      [](const Error& error) { FAIL() << error.what(); });
  EXPECT_EQ(server.first_end().code(), Errc::unreachable);
  EXPECT_EQ(server.frames(), 100);
}

TEST(Timer, RunsOnlyItsLatestAction) {
  Loop loop({}, {});
  const auto timer = loop.make_timer();
  std::promise<int> ran;
  loop.post([&] {
    timer->set(std::chrono::steady_clock::now(), [&] { ran.set_value(1); });
    timer->set(std::chrono::steady_clock::now() + 5ms, [&] { ran.set_value(2); });
  });
  EXPECT_EQ(ran.get_future().get(), 2);
  loop.stop();
}

TEST(PortCheck, OnlyAPortWithoutAListenerRefuses) {
  Loop loop({}, {});
  const auto refuses = [&](const Endpoint& address) {
    std::promise<bool> answer;
    loop.check_port(address, [&](bool refused) { answer.set_value(refused); });
    return answer.get_future().get();
  };
  std::optional<EchoServer> server(std::in_place);
  const Endpoint address = server->endpoint();
  EXPECT_FALSE(refuses(address));
  server.reset();
  EXPECT_TRUE(refuses(address));
}

}  // namespace
}  // namespace sluice::transfer
