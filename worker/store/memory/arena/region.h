#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>

#include "worker/store/memory/arena/ranges.h"

namespace sluice::worker {

// One stretch of address space, on huge pages, in which objects lie end to end. Size classes would
// waste up to a quarter of each object, since a huge page is resident as a whole.
//
// A thread of its own keeps about as much free memory resident as is expected to be needed: it
// takes the page faults ahead of time, and gives the rest back to the system. Thread-safe.
class Region {
 public:
  // If the system refuses that much address space, the region is empty.
  explicit Region(std::size_t capacity);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  // Returns null if no gap is large enough.
  [[nodiscard]] std::byte* allocate(std::size_t size);
  void deallocate(std::byte* bytes, std::size_t size);
  [[nodiscard]] bool contains(const std::byte* bytes) const;

  // Replaces the expectation. Each allocation then counts against it.
  void expect(std::size_t bytes);

 private:
  [[nodiscard]] bool has_surplus() const;
  // The next piece to make resident, if one is wanted.
  [[nodiscard]] std::optional<Range> shortfall() const;
  void manage_residency();
  void release_some();
  void advise(Range range, int advice) const;

  std::byte* base_ = nullptr;
  std::size_t capacity_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  Ranges free_;
  Ranges resident_;  // a part of `free_`
  std::size_t expected_ = 0;
  bool idle_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace sluice::worker
