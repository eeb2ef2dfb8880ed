#include <array>
#include <charconv>
#include <cstring>

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

// It runs between vfork and exec, so it cannot use opendir, which allocates. It lists the open
// descriptors, because a container may allow a billion.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void closefrom(int lowest) noexcept {
  // A process that is at its limit needs this descriptor for the listing.
  ::close(lowest);
  const int folder = ::open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
  alignas(dirent64) std::array<char, 4096> entries{};
  long size = 0;
  while ((size = ::syscall(SYS_getdents64, folder, entries.data(), entries.size())) > 0) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + offset);
      const char* const name = &entry->d_name[0];
      int descriptor = -1;
      std::from_chars(name, name + std::strlen(name), descriptor);
      if (descriptor >= lowest && descriptor != folder) ::close(descriptor);
      offset += entry->d_reclen;
    }
  }
  ::close(folder);
}
