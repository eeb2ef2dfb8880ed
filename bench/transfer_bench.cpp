// Moves the same random objects over loopback into a fresh arena, through the engine and through a
// bare socket.

#include <algorithm>
#include <cstring>
#include <random>
#include <semaphore>
#include <thread>

#include <benchmark/benchmark.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "transfer/data/engine.h"
#include "worker/store/memory/store.h"

namespace sluice {
namespace {

using transfer::Engine;
using transfer::Origin;
using worker::Store;

constexpr std::size_t kTotalBytes = std::size_t{512} << 20U;
// These match the batches that the coordinator sends.
constexpr std::size_t kBatchObjects = 2048;
constexpr std::size_t kBatchBytes = std::size_t{128} << 20U;
constexpr int kBatchesInFlight = 3;

std::span<const std::byte> random_bytes() {
  static const std::vector<std::uint64_t> words = [] {
    std::vector<std::uint64_t> result(kTotalBytes / sizeof(std::uint64_t));
    std::ranges::generate(result, std::mt19937_64());
    return result;
  }();
  return std::as_bytes(std::span(words));
}

void count(benchmark::State& state) {
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(kTotalBytes));
  state.SetItemsProcessed(state.bytes_processed() / state.range(0));
}

std::vector<std::vector<ObjectRef>> fill(Store& store, std::size_t size) {
  const std::size_t per_batch = std::min(kBatchObjects, kBatchBytes / size);
  std::vector<std::vector<ObjectRef>> batches;
  for (std::size_t i = 0; i < kTotalBytes / size; ++i) {
    transfer::Slot slot = store.reserve({std::to_string(i), 1, size}, {}).value();
    std::memcpy(slot.bytes.data(), &random_bytes()[i * size], size);
    if (i % per_batch == 0) batches.emplace_back();
    batches.back().push_back({slot.info.key, 1});
    store.commit({std::move(slot)}, {});
  }
  return batches;
}

void engine(benchmark::State& state, const char* secret) {
  Store from(kTotalBytes, make_jemalloc_allocator());
  const auto batches = fill(from, state.range(0));
  for ([[maybe_unused]] auto iteration : state) {
    Store to(kTotalBytes, make_jemalloc_allocator());
    std::counting_semaphore<> window(kBatchesInFlight);
    const Engine receiver({.listen = Endpoint{}, .security = {secret}}, to, to);
    Engine sender({.security = {secret}}, from, from);

    const TimePoint began = std::chrono::steady_clock::now();
    for (const auto& batch : batches) {
      window.acquire();
      sender.send({Origin::Kind::drain, 1}, receiver.endpoint(), batch,
                  [&](const std::optional<Error>& /*error*/) { window.release(); });
    }
    for (int i = 0; i < kBatchesInFlight; ++i) window.acquire();
    state.SetIterationTime(to_seconds(std::chrono::steady_clock::now() - began));
    SLUICE_CHECK(to.totals() == from.totals());
  }
  count(state);
}

std::pair<int, int> connected_sockets() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  SLUICE_CHECK(bind(listener, generic, size) == 0 && listen(listener, 1) == 0 &&
               getsockname(listener, generic, &size) == 0 && connect(client, generic, size) == 0);
  const int server = accept(listener, nullptr, nullptr);
  close(listener);
  return {client, server};
}

// One blocking call for each object on each side, with no header, checksum or index.
void bare_socket(benchmark::State& state) {
  const std::size_t size = state.range(0);
  const std::span<const std::byte> bytes = random_bytes();
  for ([[maybe_unused]] auto iteration : state) {
    const auto arena = make_jemalloc_allocator();
    const auto [out, in] = connected_sockets();

    const TimePoint began = std::chrono::steady_clock::now();
    std::jthread sender([&, socket = out] {
      for (std::size_t at = 0; at < kTotalBytes; at += size) {
        SLUICE_CHECK(send(socket, &bytes[at], size, 0) == state.range(0));
      }
    });
    std::vector<std::byte*> objects(kTotalBytes / size);
    for (std::byte*& object : objects) {
      object = arena->allocate(size);
      SLUICE_CHECK(recv(in, object, size, MSG_WAITALL) == state.range(0));
    }
    state.SetIterationTime(to_seconds(std::chrono::steady_clock::now() - began));

    sender.join();
    for (std::byte* object : objects) arena->deallocate(object, size);
    close(out);
    close(in);
  }
  count(state);
}

void sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(4 << 10)->Arg(1 << 20)->Arg(16 << 20);
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(bare_socket)->Apply(sizes);
BENCHMARK_CAPTURE(engine, plain, "")->Apply(sizes);
BENCHMARK_CAPTURE(engine, tls, "a secret")->Apply(sizes);

}  // namespace
}  // namespace sluice
