// A whole fleet in one process. A worker runs a task and gets a notice, and its replacement ends up
// with the task's result and a checkpoint.

#include <chrono>
#include <cstddef>
#include <iostream>
#include <vector>

#include <sluice/client.h>
#include <sluice/coordinator.h>
#include <sluice/worker.h>

using namespace std::chrono_literals;

int main() try {
  const std::vector<std::byte> result(1000, std::byte{1});
  const std::vector<std::byte> model(2000, std::byte{2});

  const sluice::Coordinator coordinator({});
  sluice::WorkerOptions options{.name = "a", .memory = 1 << 30};
  options.coordinator = coordinator.endpoint();
  options.on_notice = [&](const auto& /*notice*/, sluice::Task task) { task.put("model", model); };
  sluice::Worker a(options);
  if (auto task = a.try_start({.duration = 1s, .output_bytes = result.size()})) {
    task->put("result", result, /*recompute=*/1s);
  }

  sluice::Client client(coordinator.endpoint());
  const auto drains = client.drain({"a"}, 2min);  // This is the notice, and b is the replacement.
  const sluice::Worker b({.name = "b", .memory = 1 << 30, .coordinator = coordinator.endpoint()});
  const sluice::DrainReport report = client.wait_for_drain(drains[0]);

  std::cout << report.worker << " saved " << report.saved_bytes << " bytes\n";
  return client.get("result") == result && client.get("model") == model ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
