#pragma once

#include <map>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include <sys/types.h>
#include <unistd.h>

#include "sluice/types.h"

// Child processes, with no shell in between. Failures throw Errc::io.
namespace sluice::process {

// Closes its descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() { close(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }
  void close() {
    if (number_ >= 0) ::close(std::exchange(number_, -1));
  }

 private:
  int number_;
};

struct Program {
  // The first is looked up in PATH, unless it has a slash.
  std::vector<std::string> words;
  // Added to those of this process.
  std::map<std::string, std::string> variables;
};

struct SpawnOptions {
  // If negative, the output is discarded.
  int output = -1;
  int errors = STDERR_FILENO;
  // Whether the child is killed when the thread that started it ends.
  bool dies_with_thread = false;
  // If not empty, the child holds a POSIX lock on this file for as long as it lives.
  std::string lock_file;
};

// Returns once the program runs, as the leader of a new session. It inherits no other descriptor.
[[nodiscard]] pid_t spawn(const Program& program, const SpawnOptions& options);

// Kills a child of `spawn` and its process group, and waits for the child's end.
void kill_and_reap(pid_t child);

struct Outcome {
  int status = 0;
  std::string output;
  // The last line on standard error.
  std::string last_error_line;
};

// Runs the program to its exit, and leaves alone what it has put in the background. If it takes too
// long, prints more than 16 MiB or `stop` is requested, it is killed with its process group.
[[nodiscard]] Outcome run(const Program& program, Duration timeout, const std::stop_token& stop);

}  // namespace sluice::process
