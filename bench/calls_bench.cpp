// Times a client's calls. It prints "NAME MICROSECONDS-PER-OBJECT" for each kind, and checks every
// byte that it reads. scripts/bench runs it, as:
//
//   calls_bench sluice|valkey PORT BATCH COUNT
//   calls_bench local

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include <fmt/core.h>
#include <hiredis/hiredis.h>

#include "base/units.h"
#include "base/vocabulary.h"
#include "sluice/client.h"
#include "sluice/coordinator.h"
#include "sluice/worker.h"

namespace sluice {
namespace {

constexpr std::size_t kValueBytes = 1024;

void require(bool holds, const std::string& problem) {
  if (!holds) throw Error(Errc::corrupt, problem);
}

// Keys in random order, as valkey-benchmark spells them, each with a value of its own.
struct Workload {
  Workload(std::size_t count, std::size_t first_key)
      : values(count * kValueBytes / sizeof(std::uint64_t)) {
    std::mt19937_64 random(first_key);
    for (std::size_t i = 0; i < count; ++i)
      keys.push_back(fmt::format("key:{:012}", first_key + i));
    std::ranges::shuffle(keys, random);
    std::ranges::generate(values, random);
    for (std::size_t i = 0; i < count; ++i) {
      items.push_back(
          {keys[i], std::as_bytes(std::span(values)).subspan(i * kValueBytes, kValueBytes)});
    }
  }

  void check(std::size_t index, const void* bytes, std::size_t size) const {
    if (size == kValueBytes && std::memcmp(bytes, items[index].bytes.data(), size) == 0) return;
    throw Error(Errc::corrupt, "the wrong bytes came for " + keys[index]);
  }

  std::vector<std::uint64_t> values;
  std::vector<std::string> keys;
  std::vector<PutItem> items;
};

class SluiceCalls {
 public:
  explicit SluiceCalls(std::uint16_t port) : client_({.port = port}) {}

  void put(const Workload& work, std::size_t first, std::size_t count) {
    if (count == 1) return client_.put(work.keys[first], work.items[first].bytes);
    client_.put_many(std::span(work.items).subspan(first, count));
  }

  void get(const Workload& work, std::size_t first, std::size_t count) {
    std::size_t read = 0;
    const auto check = [&](std::size_t i, const std::vector<std::byte>& bytes) {
      work.check(first + i, bytes.data(), bytes.size());
      ++read;
    };
    if (count == 1) return check(0, client_.get(work.keys[first]));
    client_.get_many(std::span(work.keys).subspan(first, count), check);
    require(read == count, "a batch has left out objects");
  }

 private:
  Client client_;
};

// Writes a batch of commands, and then reads their replies.
class ValkeyCalls {
 public:
  explicit ValkeyCalls(std::uint16_t port) : context_(redisConnect("127.0.0.1", port), redisFree) {
    require(context_ && context_->err == 0, "cannot connect to Valkey");
  }

  void put(const Workload& work, std::size_t first, std::size_t count) {
    for (const auto& [key, bytes] : std::span(work.items).subspan(first, count)) {
      append<3>({"SET", key.data(), reinterpret_cast<const char*>(bytes.data())},
                {3, key.size(), bytes.size()});
    }
    for (std::size_t i = 0; i < count; ++i) {
      if (next_reply()->type != REDIS_REPLY_STATUS) throw Error(Errc::refused, "a SET has failed");
    }
  }

  void get(const Workload& work, std::size_t first, std::size_t count) {
    for (const std::string& key : std::span(work.keys).subspan(first, count)) {
      append<2>({"GET", key.data()}, {3, key.size()});
    }
    for (std::size_t i = 0; i < count; ++i) {
      const Reply reply = next_reply();
      work.check(first + i, reply->str, reply->len);
    }
  }

 private:
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  template <int Count>
  void append(std::array<const char*, Count> words, std::array<std::size_t, Count> sizes) {
    redisAppendCommandArgv(context_.get(), Count, words.data(), sizes.data());
  }

  Reply next_reply() {
    void* reply = nullptr;
    if (redisGetReply(context_.get(), &reply) != REDIS_OK) {
      throw Error(Errc::unreachable, "Valkey has not answered");
    }
    return {static_cast<redisReply*>(reply), freeReplyObject};
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_;
};

template <typename Call>
void print_time(std::string_view name, std::size_t count, std::size_t batch, Call call) {
  const TimePoint began = std::chrono::steady_clock::now();
  for (std::size_t first = 0; first < count; first += batch) {
    call(first, std::min(batch, count - first));
  }
  const double seconds = to_seconds(std::chrono::steady_clock::now() - began);
  fmt::print("{} {}\n", name, seconds * 1e6 / static_cast<double>(count));
}

template <typename Calls>
void time_calls(Calls calls, std::size_t batch, const Workload& work) {
  // Connections are made before the clock starts.
  const Workload warm_up(batch, SIZE_MAX / 2);
  calls.put(warm_up, 0, batch);
  calls.get(warm_up, 0, batch);

  const auto put = [&](std::size_t first, std::size_t count) { calls.put(work, first, count); };
  const auto get = [&](std::size_t first, std::size_t count) { calls.get(work, first, count); };
  print_time("put", work.keys.size(), batch, put);
  print_time("get", work.keys.size(), batch, get);
  print_time("overwrite", work.keys.size(), batch, put);
}

// The keys are read in random order, so with many of them most reads miss the processor's caches.
void time_local_reads(std::size_t count, std::size_t size) {
  constexpr std::size_t kReads = 1'000'000;
  const Coordinator coordinator({.listen = {}});
  const Worker worker(
      {.name = "a", .memory = 2 * count * size, .coordinator = coordinator.endpoint()});
  Workload work(count, 0);
  const std::vector<std::byte> bytes(size);
  for (PutItem& item : work.items) item.bytes = bytes;
  Client(coordinator.endpoint()).put_many(work.items);
  std::ranges::shuffle(work.keys, std::mt19937_64(count));

  print_time(fmt::format("{}x{}", count, size), kReads, 1, [&](std::size_t read, std::size_t) {
    const auto object = worker.read(work.keys[read % count]);
    if (!object || object->bytes.size() != size)
      throw Error(Errc::corrupt, "a local read has failed");
  });
}

void run(std::span<char*> words) {
  const std::string_view kind = words.empty() ? "" : words[0];
  if (kind == "local") {
    time_local_reads(100'000, kValueBytes);
    time_local_reads(256, std::size_t{1} << 20U);
    return time_local_reads(1, std::size_t{1} << 30U);
  }
  if (words.size() != 4 || (kind != "sluice" && kind != "valkey")) {
    throw Error(Errc::invalid_argument, "scripts/bench runs this program; see its source");
  }
  const auto port = static_cast<std::uint16_t>(parse_count(words[1]));
  const std::size_t batch = parse_count(words[2]);
  const Workload work(parse_count(words[3]), 0);
  kind == "sluice" ? time_calls(SluiceCalls(port), batch, work)
                   : time_calls(ValkeyCalls(port), batch, work);
}

}  // namespace
}  // namespace sluice

int main(int count, char** words) {
  try {
    sluice::run(std::span(words, count).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "calls_bench: %s\n", error.what());
    return 1;
  }
}
