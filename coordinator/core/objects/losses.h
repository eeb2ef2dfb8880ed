#pragma once

#include <deque>
#include <vector>

#include "coordinator/core/objects/known_copies.h"

namespace sluice::core {

// Keeps what the workers that went with no notice took along.
class Losses {
 public:
  Losses(Context& context, const KnownCopies& copies) : context_(context), copies_(copies) {}

  // Call it before the worker's copies are forgotten.
  void vanish(const Member& member);
  void on(const ObjectsLost& event);
  // A worker that was given up has returned, with its objects.
  void withdraw(WorkerId worker);

  [[nodiscard]] std::vector<Loss> list() const;
  [[nodiscard]] std::uint64_t vanished_bytes() const { return vanished_bytes_; }

 private:
  struct Record {
    WorkerId worker = 0;
    Loss loss;
  };

  Context& context_;
  const KnownCopies& copies_;
  // It may have recent records of no loss, which ObjectsLost could yet correct.
  std::deque<Record> records_;
  std::uint64_t vanished_bytes_ = 0;
};

}  // namespace sluice::core
