#pragma once

#include <cstddef>
#include <vector>

#include "worker/store/memory/store.h"

namespace sluice::worker {

inline std::vector<ObjectInfo> list_all(const Store& store) {
  std::vector<ObjectInfo> all;
  for (std::size_t part = 0; const auto objects = store.list(part); ++part) {
    all.insert(all.end(), objects->begin(), objects->end());
  }
  return all;
}

}  // namespace sluice::worker
