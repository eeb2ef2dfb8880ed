// A scheduler whose worker processes keep their results in a hash map of their own. Three of four
// workers get notice at once and are killed at their deadline, and every result is read back.

#include <array>
#include <iostream>
#include <mutex>
#include <thread>
#include <unordered_map>

#include <fcntl.h>
#include <sluice/client.h>
#include <sluice/coordinator.h>
#include <sluice/worker.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

constexpr int kJobs = 200;
constexpr std::size_t kResultBytes = 4 << 20;
std::string key_of(int job) { return "result/" + std::to_string(job); }
Bytes compute(int job) { return Bytes(kResultBytes, static_cast<std::byte>(job)); }

class Results : public sluice::ObjectStore {
 public:
  Totals totals() override {
    const std::scoped_lock lock(mutex_);
    return {bytes_, map_.size()};
  }
  std::vector<sluice::ObjectInfo> list() override {
    const std::scoped_lock lock(mutex_);
    std::vector<sluice::ObjectInfo> objects;
    objects.reserve(map_.size());
    for (const auto& [key, entry] : map_) objects.push_back(entry.object);
    return objects;
  }
  std::optional<View> read(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    const auto it = map_.find(key);
    return it == map_.end() ? std::nullopt : std::optional(it->second);
  }
  std::optional<Reservation> reserve(const sluice::ObjectInfo& object) override {
    const auto bytes = std::make_shared_for_overwrite<std::byte[]>(object.size);
    return Reservation{{bytes.get(), object.size}, bytes};
  }
  bool accept(const sluice::ObjectInfo& object, Reservation reservation) override {
    const std::scoped_lock lock(mutex_);
    View& entry = map_[object.key];
    if (entry.owner && entry.object.version >= object.version) return false;
    bytes_ += object.size - entry.object.size;
    entry = {object, {reservation.bytes}, reservation.owner};
    return true;
  }
  void drop(const std::string& key, std::uint64_t version) override {
    const std::scoped_lock lock(mutex_);
    const auto it = map_.find(key);
    if (it == map_.end() || it->second.object.version != version) return;
    bytes_ -= it->second.object.size;
    map_.erase(it);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, View> map_;
  std::uint64_t bytes_ = 0;
};

// Workers take job numbers from one pipe. Each writes into its map without telling Sluice.
[[noreturn]] void work(const std::string& name, std::uint16_t port) {
  const auto results = std::make_shared<Results>();
  sluice::Worker worker(
      {.name = name, .memory = 1 << 30, .coordinator = {.port = port}, .store = results});
  for (int job = 0;; std::this_thread::sleep_for(50ms)) {
    // The gate comes before the queue, so that a worker takes no job that it may not run.
    const auto task = worker.try_start({.duration = 50ms, .output_bytes = kResultBytes});
    if (!task || read(STDIN_FILENO, &job, sizeof job) != sizeof job) continue;
    const auto bytes = std::make_shared<Bytes>(compute(job));
    results->accept({key_of(job), 0, bytes->size()}, {*bytes, bytes});
  }
}

pid_t start_worker(const std::string& name, const std::string& port, int jobs) {
  if (const pid_t child = fork(); child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(jobs, STDIN_FILENO);
  _exit(execl("/proc/self/exe", "worker", name.c_str(), port.c_str(), nullptr));
}

void kill_worker(const std::string& name, pid_t process, std::uint64_t held_bytes) {
  rusage usage{};
  if (kill(process, SIGKILL) != 0 || wait4(process, nullptr, 0, &usage) < 0) std::abort();
  std::cout << name << " held " << (held_bytes >> 20) << " MiB, with a peak memory of "
            << (usage.ru_maxrss >> 10) << " MiB\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 3) work(argv[1], static_cast<std::uint16_t>(std::stoi(argv[2])));
  const sluice::Coordinator coordinator({});
  sluice::Client client(coordinator.endpoint());
  const std::string port = std::to_string(coordinator.endpoint().port);
  std::array<int, 2> jobs{};
  if (pipe2(jobs.data(), O_CLOEXEC | O_NONBLOCK) != 0) return 1;
  std::unordered_map<std::string, pid_t> workers;
  for (const char* name : {"a", "b", "c", "d"}) workers[name] = start_worker(name, port, jobs[0]);
  while (client.status().workers.size() < workers.size()) std::this_thread::sleep_for(10ms);
  for (int job = 0; job < kJobs; ++job) {
    if (write(jobs[1], &job, sizeof job) != sizeof job) return 1;
  }

  std::this_thread::sleep_for(2s);
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  const auto drains = client.drain({"a", "b", "c"}, 10s);
  for (const char* name : {"e", "f", "g"}) workers[name] = start_worker(name, port, jobs[0]);
  std::this_thread::sleep_until(deadline);
  for (const std::uint64_t drain : drains) {
    const sluice::DrainReport report = client.report(drain);
    kill_worker(report.worker, workers[report.worker], report.saved_bytes);
  }

  int intact = 0;
  for (int job = 0; job < kJobs; ++job) intact += client.get(key_of(job)) == compute(job) ? 1 : 0;
  for (const auto& one : client.status().workers)
    kill_worker(one.name, workers[one.name], one.bytes);
  std::cout << intact << " of " << kJobs << " results are intact\n";
  return intact == kJobs ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
