#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>

#include "base/periodic_thread.h"

namespace sluice::worker {

// Huge pages whose faults a background thread has taken ahead of time. The sizes of the blocks that
// will need them are not known yet, so the pages wait in a mapping of their own, and are remapped
// into each block. That needs Linux 5.14; on an older one there are never any. Thread-safe.
class PrefaultedPages {
 public:
  PrefaultedPages();
  PrefaultedPages(const PrefaultedPages&) = delete;
  PrefaultedPages& operator=(const PrefaultedPages&) = delete;
  ~PrefaultedPages();

  // As Allocator::expect.
  void expect(std::size_t bytes);

  // Moves as many pages as are ready to the start of `pages`, which are whole huge pages that hold
  // nothing. Returns whether it has moved any. All of `pages` count against what is expected.
  bool move_to(std::span<std::byte> pages);
  // Gives that many bytes back to the system, for a block that takes its own page faults.
  void discard(std::size_t bytes);

 private:
  [[nodiscard]] std::span<std::byte> take(std::size_t bytes);
  Duration adjust(const std::stop_token& stop);

  std::span<std::byte> mapping_;
  // The part of the mapping that is aligned to huge pages.
  std::span<std::byte> pages_;

  std::mutex mutex_;
  // The pages between these offsets are ready. Only the background thread changes `end_`.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t expected_ = 0;
  // Less is expected than when the background thread last ran.
  bool is_falling_ = false;
  std::optional<PeriodicThread> thread_;
};

// Puts fresh huge pages in place of these, and with that undoes any remapping or other advice.
void replace_pages(std::span<std::byte> pages);

}  // namespace sluice::worker
