// Preloaded, it shifts a process's wall clock by the seconds in the file $FALSE_CLOCK. libfaketime
// would do, but it deadlocks with jemalloc.

#include <array>
#include <cstdlib>
#include <ctime>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" int clock_gettime(clockid_t clock, timespec* time) {
  const auto result = static_cast<int>(::syscall(SYS_clock_gettime, clock, time));
  const char* const path = clock == CLOCK_REALTIME ? std::getenv("FALSE_CLOCK") : nullptr;
  if (path == nullptr) return result;
  std::array<char, 16> seconds{};
  const int file = ::open(path, O_RDONLY | O_CLOEXEC);
  if (::read(file, seconds.data(), seconds.size() - 1) > 0) {
    time->tv_sec += std::strtol(seconds.data(), nullptr, 10);
  }
  ::close(file);
  return result;
}
