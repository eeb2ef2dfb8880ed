#include "tests/coordinator/server/fleet.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <thread>

namespace sluice::test {

std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  for (std::size_t at = 0; at < size; at += 512) {
    const std::uint64_t mark = seed + (at << 32U);
    std::memcpy(&bytes[at], &mark, std::min(sizeof mark, size - at));
  }
  return bytes;
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

testing::AssertionResult fails(Errc code, const std::string& text,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && std::string(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it succeeded";
}

Fleet::Fleet() { restart({}); }

void Fleet::TearDown() {
  const std::lock_guard lock(log_mutex);
  EXPECT_THAT(log, testing::Not(testing::HasSubstr("internal error")));
  if (HasFailure()) std::cerr << log;
}

void Fleet::restart(CoordinatorOptions options) {
  options.log = log_as("coordinator");
  coordinator = std::make_unique<Coordinator>(options);
  client = std::make_unique<Client>(coordinator->endpoint(), options.security);
}

WorkerOptions Fleet::options_for(const std::string& name, std::uint64_t memory) {
  return {
      .name = name, .memory = memory, .coordinator = coordinator->endpoint(), .log = log_as(name)};
}

Worker& Fleet::add(const WorkerOptions& options) {
  auto worker = std::make_unique<Worker>(options);
  return *(workers[options.name] = std::move(worker));
}

Worker& Fleet::add(const std::string& name, std::uint64_t memory) {
  return add(options_for(name, memory));
}

void Fleet::fill(const std::string& worker, int count, std::size_t size) {
  for (int i = 0; i < count; ++i) {
    const std::string key = worker + "/" + std::to_string(i);
    stored[key] = pattern(size, stored.size());
    client->put(key, stored[key], {.worker = worker});
  }
}

void Fleet::expect_intact() {
  EXPECT_EQ(client->list().size(), stored.size());
  for (const auto& [key, bytes] : stored) EXPECT_TRUE(client->get(key) == bytes) << key;
}

void Fleet::expect_released(const std::string& worker) {
  EXPECT_EQ(workers.at(worker)->wait_for(kPatience), WorkerExit::released) << worker;
  workers.erase(worker);
}

WorkerStatus Fleet::status_of(const std::string& worker) {
  for (const WorkerStatus& status : client->status().workers) {
    if (status.name == worker) return status;
  }
  return {};
}

LogSink Fleet::log_as(const std::string& who) {
  return [this, who](LogLevel, std::string_view line) {
    const std::lock_guard lock(log_mutex);
    log.append(who).append(": ").append(line).append("\n");
  };
}

}  // namespace sluice::test
