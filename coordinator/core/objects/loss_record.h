#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::core {

using LossId = std::uint64_t;

struct Amount {
  std::uint64_t bytes = 0;
  std::uint64_t objects = 0;

  Amount& operator+=(const Amount& other) {
    bytes += other.bytes;
    objects += other.objects;
    return *this;
  }
  // Subtracts as much of `wanted` as there is, and returns that.
  Amount take(Amount wanted) {
    const Amount taken{std::min(bytes, wanted.bytes), std::min(objects, wanted.objects)};
    bytes -= taken.bytes;
    objects -= taken.objects;
    return taken;
  }
  bool operator==(const Amount&) const = default;
};

// What a later core needs to know of a loss, apart from its keys.
struct LossRecord {
  LossId id = 0;
  WorkerId worker = 0;
  std::string name;
  // In Unix seconds.
  double at = 0;
  std::string cause;
  // 0 if the worker had none.
  DrainId drain = 0;
  // Only a spare copy could have saved the objects.
  bool had_no_notice = false;
  // The objects whose keys are unknown.
  Amount unnamed;
};

// Some of a loss's objects. A page is small, so that little is written again when a key leaves it.
struct LostPage {
  static constexpr std::size_t kMostObjects = 256;

  LossId loss = 0;
  std::uint64_t number = 0;
  std::vector<ObjectInfo> objects;
};

}  // namespace sluice::core
