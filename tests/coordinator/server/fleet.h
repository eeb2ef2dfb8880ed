#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "sluice/client.h"
#include "sluice/coordinator.h"
#include "sluice/error.h"
#include "sluice/worker.h"

namespace sluice::test {

using namespace std::chrono_literals;

inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20U;
// Only a failing test waits this long.
inline constexpr Duration kPatience = 30s;

// Bytes that differ for each seed.
std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed = 0);

bool eventually(const std::function<bool()>& condition);

// Whether `action` throws an Error with this code, whose message has `text` in it.
testing::AssertionResult fails(Errc code, const std::string& text,
                               const std::function<void()>& action);

// A coordinator, its workers and a client in this process, on loopback sockets.
class Fleet : public testing::Test {
 protected:
  Fleet();
  void TearDown() override;

  // Replaces the coordinator and the client.
  void restart(CoordinatorOptions options);
  WorkerOptions options_for(const std::string& name, std::uint64_t memory = 64 * kMiB);
  Worker& add(const WorkerOptions& options);
  Worker& add(const std::string& name, std::uint64_t memory = 64 * kMiB);

  // Stores objects that `expect_intact` will look for.
  void fill(const std::string& worker, int count, std::size_t size);
  void expect_intact();
  void expect_released(const std::string& worker);
  WorkerStatus status_of(const std::string& worker);
  LogSink log_as(const std::string& who);

  // Shown when a test fails. It comes first, to outlive all that writes to it.
  std::mutex log_mutex;
  std::string log;

  std::unique_ptr<Coordinator> coordinator;
  std::unique_ptr<Client> client;
  std::map<std::string, std::unique_ptr<Worker>> workers;
  std::map<std::string, std::vector<std::byte>> stored;
};

}  // namespace sluice::test
