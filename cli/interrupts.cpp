#include "cli/interrupts.h"

#include <array>
#include <atomic>
#include <csignal>

#include "base/check.h"
#include "sluice/error.h"

namespace sluice::cli {
namespace {

std::array<std::atomic<int>, NSIG> counts;

void count(int signal) { ++counts[signal]; }

}  // namespace

void catch_signals(std::initializer_list<int> signals) {
  struct sigaction action{};
  action.sa_handler = count;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) SLUICE_CHECK(sigaction(signal, &action, nullptr) == 0);
}

int times_caught(int signal) { return counts.at(signal); }

bool interrupted() { return times_caught(SIGINT) + times_caught(SIGTERM) > 0; }

void stop_if_interrupted() {
  if (interrupted()) throw Error(Errc::cancelled, "interrupted");
}

}  // namespace sluice::cli
