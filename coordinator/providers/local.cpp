#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>

#include "base/format.h"
#include "base/process.h"
#include "coordinator/providers/provider.h"
#include "sluice/error.h"

namespace sluice::providers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIdPrefix = "local-";

fs::path make_folder(const std::string& state_dir) {
  std::string path = state_dir + "/local";
  std::error_code error;
  if (state_dir.empty()) {
    path = fs::temp_directory_path(error) / "sluice-local-XXXXXX";
    if (::mkdtemp(path.data()) == nullptr) error.assign(errno, std::generic_category());
  } else {
    fs::create_directories(path, error);
  }
  if (error) throw Error(Errc::io, fmt::format("cannot make {}: {}", path, error.message()));
  return fs::absolute(path);
}

// The kernel names the holder of a lock, so a reused process id cannot be taken for a machine.
std::optional<pid_t> holder_of(const fs::path& path) {
  const process::Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0 && errno == ENOENT) return {};
  struct flock lock{.l_type = F_WRLCK};
  if (file.get() < 0 || ::fcntl(file.get(), F_GETLK, &lock) != 0) {
    throw Error(Errc::io, fmt::format("cannot check {}: {}", path.string(),
                                      std::generic_category().message(errno)));
  }
  if (lock.l_type == F_UNLCK) return {};
  return lock.l_pid;
}

// A machine is a process that holds the lock on the file with its id.
class LocalProvider final : public Provider {
 public:
  LocalProvider(const ProviderOptions& options, const std::string& state_dir)
      : worker_(options.launch), temporary_(state_dir.empty()), folder_(make_folder(state_dir)) {
    if (worker_.empty()) worker_ = {"sluice", "worker", "--memory", "1GiB"};
  }

  ~LocalProvider() override {
    if (!temporary_) return;
    for (const pid_t child : children_) process::kill_and_reap(child);
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  std::string launch(const core::Launch& launch, const Endpoint& coordinator) override {
    const std::scoped_lock lock(mutex_);
    std::string id = std::string(kIdPrefix) + launch.token;
    if (holder_of(folder_ / id)) return id;
    const process::Program program{worker_,
                                   {{"SLUICE_NAME", id},
                                    {"SLUICE_MACHINE_ID", id},
                                    {"SLUICE_COORDINATOR", format_endpoint(coordinator)},
                                    {"SLUICE_POOL", launch.pool}}};
    children_.push_back(
        process::spawn(program, {.dies_with_thread = temporary_, .lock_file = folder_ / id}));
    return id;
  }

  void terminate(const std::string& machine) override {
    const std::scoped_lock lock(mutex_);
    const auto process = holder_of(folder_ / machine);
    // A process in another namespace has no id here.
    if (process && (*process <= 1 || (::kill(-*process, SIGKILL) != 0 && errno != ESRCH))) {
      throw Error(Errc::io, "cannot kill the process of " + machine);
    }
  }

  std::vector<core::ListedMachine> list() override {
    const std::scoped_lock lock(mutex_);
    std::erase_if(children_, [](pid_t child) { return ::waitpid(child, nullptr, WNOHANG) != 0; });
    std::vector<core::ListedMachine> machines;
    for (const fs::path& file : fs::directory_iterator(folder_)) {
      const std::string id = file.filename();
      if (!id.starts_with(kIdPrefix)) continue;
      if (holder_of(file)) {
        machines.push_back({id, id.substr(kIdPrefix.size())});
      } else {
        fs::remove(file);
      }
    }
    return machines;
  }

 private:
  std::vector<std::string> worker_;
  bool temporary_;
  fs::path folder_;
  std::mutex mutex_;
  // The child processes that have not been reaped yet.
  std::vector<pid_t> children_;
};

}  // namespace

std::unique_ptr<Provider> make_local_provider(const ProviderOptions& options,
                                              const std::string& state_dir) {
  return std::make_unique<LocalProvider>(options, state_dir);
}

}  // namespace sluice::providers
