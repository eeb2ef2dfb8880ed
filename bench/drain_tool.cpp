// The client side of scripts/bench.
//
//   drain_tool PORT HOST SECRET load WORKER COUNT SIZE RATIO
//     stores objects that LZ4 shrinks by about RATIO to 1; with 1, they are random
//   drain_tool PORT HOST SECRET watch LEAVER RECEIVER
//     drains the leaver, and meanwhile prints the seconds that each small read and write takes

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <semaphore>
#include <thread>

#include <fmt/core.h>

#include "base/units.h"
#include "base/vocabulary.h"
#include "sluice/client.h"
#include "sluice/error.h"
#include "transfer/data/engine.h"
#include "transfer/rpc/codec.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;
using Words = std::span<char*>;

[[noreturn]] void quit(const std::exception& cause) {
  std::ignore = std::fprintf(stderr, "drain_tool: %s\n", cause.what());
  std::_Exit(1);
}

// Runs of random bytes, each repeated to be `ratio` times as long.
std::vector<std::byte> make_bytes(std::size_t size, std::size_t ratio) {
  constexpr std::size_t kRun = 512;
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  std::vector<std::byte> bytes(size);
  std::mt19937_64 random(std::random_device{}());
  for (std::size_t at = 0; at + kWord <= size; at += kWord) {
    const std::uint64_t word = random();
    const void* const source =
        at / kRun % ratio == 0 ? static_cast<const void*>(&word) : &bytes[at - kRun];
    std::memcpy(&bytes[at], source, kWord);
  }
  return bytes;
}

// Stores many objects at once. A Client stores one at a time, which would take longer than all the
// measurements.
class Loader final : transfer::ObjectSource, transfer::ObjectSink {
 public:
  Loader(const Endpoint& coordinator, const Security& security, std::size_t size, std::size_t ratio)
      : size_(size),
        pool_(make_bytes(size + kPoolBytes, ratio)),
        loop_(security, {}),
        engine_({.security = security}, *this, *this) {
    const auto fail = [](const Error& error) { quit(error); };
    loop_.connect(
        coordinator,
        [this, fail](std::unique_ptr<transfer::Channel> channel) {
          channel_ = std::move(channel);
          channel_->start(std::bind_front(&Loader::receive, this), fail);
          done_.release();
        },
        fail);
    done_.acquire();
  }

  ~Loader() override { loop_.stop(); }

  void put(const std::string& worker, std::size_t first, std::size_t end) {
    std::vector<ObjectRef> objects;
    std::vector<control::Message> requests;
    for (std::size_t i = first; i < end; ++i) {
      objects.push_back({fmt::format("{}-{}-{}", worker, size_, i)});
      requests.emplace_back(control::BeginPut{objects.back().key, size_, {}, worker});
    }
    call_all(requests);
    for (std::size_t i = 0; i < objects.size(); ++i) {
      objects[i].version = std::get<control::Placement>(answers_[i]).version;
      requests[i] = control::EndPut{objects[i].version, true};
    }
    engine_.send({}, std::get<control::Placement>(answers_[0]).address, std::move(objects),
                 [this](const std::optional<Error>& error) {
                   if (error) quit(*error);
                   done_.release();
                 });
    done_.acquire();
    call_all(requests);
  }

 private:
  // Objects are cut from a pool, and repeat only far beyond the 64 KiB that LZ4 looks back.
  static constexpr std::size_t kPoolBytes = std::size_t{16} << 20U;

  void call_all(const std::vector<control::Message>& requests) {
    loop_.post([&] {
      answers_.assign(requests.size(), {});
      unanswered_ = requests.size();
      for (std::size_t i = 0; i < requests.size(); ++i) channel_->send(encode(requests[i], i + 1));
    });
    done_.acquire();
  }

  void receive(std::span<const std::uint64_t> frame) {
    control::Envelope answer = control::decode(frame);
    if (const auto* failure = std::get_if<control::Failure>(&answer.message)) {
      throw Error(failure->code, failure->text);
    }
    if (answer.request == 0) return;
    answers_.at(answer.request - 1) = std::move(answer.message);
    if (--unanswered_ == 0) done_.release();
  }

  std::optional<transfer::Payload> open(const ObjectRef& object) override {
    const std::size_t offset = object.version % kPoolBytes * size_ % kPoolBytes;
    return transfer::Payload{{object.key, object.version, size_},
                             {std::span(pool_).subspan(offset, size_)}};
  }

  std::optional<transfer::Slot> reserve(const ObjectInfo& /*object*/,
                                        transfer::Origin /*origin*/) override {
    return std::nullopt;
  }

  void commit(std::vector<transfer::Slot> /*slots*/, transfer::Origin /*origin*/) override {}

  std::size_t size_;
  std::vector<std::byte> pool_;
  std::binary_semaphore done_{0};
  std::vector<control::Message> answers_;
  std::size_t unanswered_ = 0;
  transfer::Loop loop_;
  std::unique_ptr<transfer::Channel> channel_;
  transfer::Engine engine_;
};

void load(const Endpoint& coordinator, const Security& security, Words words) {
  constexpr std::size_t kPutsAtOnce = 64;
  const std::size_t count = parse_count(words[1]);
  Loader loader(coordinator, security, parse_size(words[2]), parse_count(words[3]));
  for (std::size_t first = 0; first < count; first += kPutsAtOnce) {
    loader.put(words[0], first, std::min(count, first + kPutsAtOnce));
  }
}

template <typename Call>
void print_time(std::string_view name, Call call) {
  const TimePoint began = std::chrono::steady_clock::now();
  call();
  fmt::print("{} {}\n", name, to_seconds(std::chrono::steady_clock::now() - began));
}

// Times reads and writes during a drain. A write is confirmed over the receiver's control
// connection, so its latency also shows how long heartbeats are delayed.
void watch(const Endpoint& coordinator, const Security& security, Words words) {
  Client client(coordinator, security);
  const std::vector<std::byte> bytes = make_bytes(1024, 1);
  // What is cheap to recompute goes last, so this is read from the leaver throughout.
  client.put("read", bytes, {.worker = words[0], .recompute = 1ns});
  std::ignore = client.get("read");
  const std::uint64_t drain = client.drain({words[0]}).front();
  while (client.report(drain).outcome == DrainOutcome::running) {
    print_time("read", [&] { std::ignore = client.get("read"); });
    print_time("write", [&] { client.put("written", bytes, {.worker = words[1]}); });
    std::this_thread::sleep_for(5ms);
  }
}

void run(Words words) {
  const std::string_view command = words.size() > 3 ? words[3] : "";
  const bool loads = command == "load" && words.size() == 8;
  if (!loads && (command != "watch" || words.size() != 6)) {
    throw Error(Errc::invalid_argument, "scripts/bench runs this program; see its source");
  }
  const Endpoint coordinator{words[1], static_cast<std::uint16_t>(parse_count(words[0]))};
  (loads ? load : watch)(coordinator, {.secret = words[2]}, words.subspan(4));
}

}  // namespace
}  // namespace sluice

int main(int count, char** words) {
  try {
    sluice::run(std::span(words, count).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    sluice::quit(error);
  }
}
