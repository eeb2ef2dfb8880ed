// The client side of scripts/bench.
//
//   drain_tool PORT HOST SECRET load WORKER COUNT SIZE RATIO
//     stores objects that LZ4 shrinks by about RATIO to 1; with 1, they are random
//   drain_tool PORT HOST SECRET watch LEAVER RECEIVER
//     drains the leaver, and meanwhile prints the seconds that each small read and write takes

#include <cstdio>
#include <cstring>
#include <random>
#include <thread>

#include <fmt/core.h>

#include "base/units.h"
#include "base/vocabulary.h"
#include "sluice/client.h"
#include "sluice/error.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;
using Words = std::span<char*>;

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

// Objects are cut from a pool, and repeat only far beyond the 64 KiB that LZ4 looks back.
void load(const Endpoint& coordinator, const Security& security, Words words) {
  constexpr std::size_t kPoolBytes = std::size_t{16} << 20U;
  const std::string worker = words[0];
  const std::size_t size = parse_size(words[2]);
  const std::vector<std::byte> pool = make_bytes(size + kPoolBytes, parse_count(words[3]));
  std::vector<PutItem> items(parse_count(words[1]));
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i] = {fmt::format("{}-{}-{}", worker, size, i),
                std::span(pool).subspan(i * size % kPoolBytes, size)};
  }
  Client(coordinator, security).put_many(items, {.worker = worker});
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
    std::ignore = std::fprintf(stderr, "drain_tool: %s\n", error.what());
    return 1;
  }
}
