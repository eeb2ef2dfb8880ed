#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <new>

#include <sys/mman.h>
#include <sys/uio.h>

#include "transfer/data/messages.h"
#include "transfer/data/objects.h"

namespace sluice::transfer {

// Memory for a payload that nobody keeps. It comes fresh from the system, as an object's would, so
// that a probe pays for page faults as a drain will.
class Scratch {
 public:
  static constexpr std::size_t kSmallestOnHugePages = std::size_t{256} << 10U;

  explicit Scratch(std::size_t bytes)
      : mapped_bytes_(bytes + (2 * kHugePageBytes)),
        mapping_(mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                      -1, 0)),
        buffer_{mapping_, bytes} {
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    std::size_t space = mapped_bytes_;
    std::align(kHugePageBytes, bytes, buffer_.iov_base, space);
    if (bytes >= kSmallestOnHugePages) madvise(mapping_, mapped_bytes_, MADV_HUGEPAGE);
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { munmap(mapping_, mapped_bytes_); }

  [[nodiscard]] iovec buffer() const { return buffer_; }
  // Gives the pages back, so that the next use finds them fresh again.
  void refresh() { madvise(mapping_, mapped_bytes_, MADV_DONTNEED); }

 private:
  static constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;

  std::size_t mapped_bytes_;
  void* mapping_;
  iovec buffer_;
};

// Receives a probe's objects, and drops them. It reuses one mapping across rounds, because mmap and
// munmap wait for any thread that is prefaulting reserved memory, and the probe would measure that
// wait.
class ScratchSink final : public ObjectSink {
 public:
  std::optional<Slot> reserve(const ObjectInfo& object, Origin /*origin*/) override {
    if (object.size < Scratch::kSmallestOnHugePages) {
      const auto bytes = std::make_shared<std::vector<std::byte>>(object.size);
      return Slot{object, *bytes, bytes};
    }
    const std::shared_ptr<Scratch> scratch = borrow(object.size);
    return Slot{
        object, {static_cast<std::byte*>(scratch->buffer().iov_base), object.size}, scratch};
  }

  void commit(std::vector<Slot> /*slots*/, Origin /*origin*/) override {}

 private:
  struct Kept {
    Scratch scratch{kMaxProbeBytes};
    std::atomic<bool> lent = false;
  };

  std::shared_ptr<Scratch> borrow(std::size_t bytes) {
    if (bytes > kMaxProbeBytes || kept_->lent.exchange(true))
      return std::make_shared<Scratch>(bytes);
    return {&kept_->scratch, [kept = kept_](Scratch* scratch) {
              scratch->refresh();
              kept->lent = false;
            }};
  }

  std::shared_ptr<Kept> kept_ = std::make_shared<Kept>();
};

}  // namespace sluice::transfer
