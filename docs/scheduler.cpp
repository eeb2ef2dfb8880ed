// A small scheduler that embeds Sluice. It squares numbers on two workers, loses one of them
// halfway, and still reads back every result.

#include <atomic>
#include <chrono>
#include <cstring>
#include <future>
#include <iostream>
#include <span>
#include <string>
#include <thread>

#include <sluice/client.h>
#include <sluice/coordinator.h>
#include <sluice/error.h>
#include <sluice/worker.h>

namespace {

using namespace std::chrono_literals;

constexpr int kJobs = 60;

std::string key_of(int job) { return "square/" + std::to_string(job); }

// A worker, and a thread that runs jobs on it until none is left or the worker has gone.
class Node {
 public:
  Node(const std::string& name, const sluice::Endpoint& coordinator, std::atomic<int>& next_job)
      : worker_({.name = name, .memory = 1'000'000, .coordinator = coordinator}),
        thread_(std::async(std::launch::async, [this, &next_job] { run(next_job); })) {}

  sluice::Worker& worker() { return worker_; }
  void finish() { thread_.get(); }

 private:
  void run(std::atomic<int>& next_job) {
    while (next_job < kJobs) {
      // The gate comes before the queue, so a job is never taken by a worker that may not run it.
      auto task = worker_.try_start({.duration = 10ms, .output_bytes = sizeof(int)});
      if (!task) {
        // A closed gate may open again, if the drain is cancelled.
        if (worker_.wait_for(10ms)) return;
        continue;
      }
      const int job = next_job++;
      if (job >= kJobs) return;
      std::this_thread::sleep_for(10ms);
      const int square = job * job;
      task->put(key_of(job), std::as_bytes(std::span{&square, 1}));
    }
  }

  sluice::Worker worker_;
  std::future<void> thread_;
};

int run() {
  const sluice::Coordinator coordinator({});
  sluice::Client client(coordinator.endpoint());

  std::atomic<int> next_job = 0;
  Node spot("spot", coordinator.endpoint(), next_job);
  Node steady("steady", coordinator.endpoint(), next_job);

  // The notice comes. The worker holds, and goes on working, until its replacement joins.
  while (next_job < kJobs / 2) std::this_thread::sleep_for(1ms);
  const auto drain = client.drain({"spot"}, 2min).front();
  Node replacement("replacement", coordinator.endpoint(), next_job);

  if (spot.worker().wait_for(2min) != sluice::WorkerExit::released) return 1;
  for (Node* node : {&spot, &steady, &replacement}) node->finish();

  for (int job = 0; job < kJobs; ++job) {
    const auto bytes = client.get(key_of(job));
    int square = 0;
    if (bytes.size() != sizeof square) return 1;
    std::memcpy(&square, bytes.data(), sizeof square);
    if (square != job * job) return 1;
  }
  std::cout << "all " << kJobs << " results are intact; the drain saved "
            << client.report(drain).saved_bytes << " bytes\n";
  return 0;
}

}  // namespace

int main() {
  try {
    return run();
  } catch (const sluice::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
