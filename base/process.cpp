#include "base/process.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/format.h"
#include "base/text.h"
#include "sluice/error.h"

namespace sluice::process {
namespace {

constexpr std::size_t kMostOutput = std::size_t{16} << 20U;
constexpr std::size_t kErrorTailKept = 500;
constexpr int kPollMilliseconds = 10;
constexpr int kReportDescriptor = STDERR_FILENO + 1;

[[noreturn]] void fail(const std::string& action, int number = errno) {
  throw Error(Errc::io,
              fmt::format("cannot {}: {}", action, std::generic_category().message(number)));
}

struct Pipe {
  [[nodiscard]] static Pipe make() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("make a pipe");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
  }

  Descriptor reader;
  Descriptor writer;
};

std::vector<std::string> environment_of(const Program& program) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!program.variables.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : program.variables)
    entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool lock(const char* path) {
  struct flock whole_file{.l_type = F_WRLCK};
  return ::fcntl(::open(path, O_WRONLY | O_CREAT, 0600), F_SETLK, &whole_file) == 0;
}

// Lets signals through again, once none can run a handler of the parent's.
void reset_signals() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      std::ignore = ::signal(number, SIG_DFL);
    }
  }
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

// Runs in the child. It makes only system calls, because it shares the parent's memory.
[[noreturn]] void exec_child(char** words, char** variables, const SpawnOptions& options,
                             pid_t parent, int report) {
  ::setsid();
  reset_signals();
  const int null = ::open("/dev/null", O_RDWR);
  ::dup2(null, STDIN_FILENO);
  ::dup2(options.output < 0 ? null : options.output, STDOUT_FILENO);
  ::dup2(options.errors, STDERR_FILENO);
  ::dup3(report, kReportDescriptor, O_CLOEXEC);
  // A copy of one of the parent's sockets would keep its connection open.
  ::closefrom(kReportDescriptor + 1);

  const bool tied = !options.dies_with_thread ||
                    (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent);
  if (tied && (options.lock_file.empty() || lock(options.lock_file.c_str()))) {
    ::execvpe(words[0], words, variables);
  }
  const int cause = errno;
  std::ignore = ::write(kReportDescriptor, &cause, sizeof(cause));
  ::_exit(127);
}

// A fork would copy the page tables of a worker that may hold hundreds of gigabytes, and run the
// fork handlers of its libraries. posix_spawn cannot tie a child to a thread or give it a lock.
pid_t start_child(char** words, char** variables, const SpawnOptions& options, int report) {
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = ::getpid();
  // NOLINTBEGIN(*vfork, *Vfork, bugprone-unsafe-functions)
  const pid_t child = ::vfork();
  if (child == 0) exec_child(words, variables, options, parent, report);
  // NOLINTEND(*vfork, *Vfork, bugprone-unsafe-functions)
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return child;
}

// Returns whether any bytes were read.
bool read_some(pollfd& stream, std::string& text) {
  if (stream.revents == 0) return false;
  std::array<char, 65536> buffer{};
  const ssize_t count = TEMP_FAILURE_RETRY(::read(stream.fd, buffer.data(), buffer.size()));
  if (count > 0) text.append(buffer.data(), count);
  if (count <= 0) stream.fd = -1;
  return count > 0;
}

std::string last_line(std::string_view text) {
  text = trim(text);
  return printable(text.substr(text.rfind('\n') + 1));
}

}  // namespace

pid_t spawn(const Program& program, const SpawnOptions& options) {
  std::vector<std::string> words = program.words;
  std::vector<std::string> variables = environment_of(program);
  std::vector<char*> word_pointers = pointers_to(words);
  std::vector<char*> variable_pointers = pointers_to(variables);
  const std::string action = "run " + printable(words.at(0));
  Pipe report = Pipe::make();

  const pid_t child =
      start_child(word_pointers.data(), variable_pointers.data(), options, report.writer.get());
  if (child < 0) fail(action);

  report.writer.close();
  int cause = 0;
  if (TEMP_FAILURE_RETRY(::read(report.reader.get(), &cause, sizeof(cause))) <= 0) return child;
  kill_and_reap(child);
  fail(action, cause);
}

void kill_and_reap(pid_t child) {
  ::kill(-child, SIGKILL);
  std::ignore = TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
}

Outcome run(const Program& program, Duration timeout, const std::stop_token& stop) {
  Pipe output = Pipe::make();
  Pipe errors = Pipe::make();
  const pid_t child =
      spawn(program, {.output = output.writer.get(), .errors = errors.writer.get()});
  output.writer.close();
  errors.writer.close();

  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::array streams{pollfd{output.reader.get(), POLLIN}, pollfd{errors.reader.get(), POLLIN}};
  Outcome outcome;
  std::string error_tail;
  // The exit ends the wait, because a background process may keep the pipes open for good.
  for (bool exited = false;;) {
    int status = 0;
    if (const pid_t ended = exited ? 0 : ::waitpid(child, &status, WNOHANG); ended != 0) {
      if (ended < 0) fail("wait for " + printable(program.words[0]));
      exited = true;
      outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    if (::poll(streams.data(), streams.size(), exited ? 0 : kPollMilliseconds) < 0) continue;
    const bool more = read_some(streams[0], outcome.output);
    read_some(streams[1], error_tail);
    error_tail.erase(0, error_tail.size() - std::min(error_tail.size(), kErrorTailKept));
    if (exited && !more) break;

    std::string failure;
    if (std::chrono::steady_clock::now() > deadline)
      failure = "did not end within " + format_duration(timeout);
    if (outcome.output.size() > kMostOutput) failure = "printed more than 16 MiB";
    if (stop.stop_requested()) failure = "was interrupted";
    if (failure.empty()) continue;
    if (!exited) kill_and_reap(child);
    throw Error(Errc::io, fmt::format("{} {}", printable(program.words[0]), failure));
  }
  outcome.last_error_line = last_line(error_tail);
  return outcome;
}

}  // namespace sluice::process
