#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/vocabulary.h"

namespace sluice::core {

// The objects on one leaver that cannot be moved, and so will be lost with it.
class ImmovableObjects {
 public:
  // Returns whether the cause is a new one.
  bool add(const ObjectInfo& object, const std::string& cause);
  void drop(const ObjectRef& object);

  [[nodiscard]] bool empty() const { return by_key_.empty(); }
  [[nodiscard]] bool has(const ObjectInfo& object) const;
  [[nodiscard]] std::vector<ObjectInfo> objects() const;
  // Each cause with the first of its keys, for a person.
  [[nodiscard]] std::string describe() const;

 private:
  struct Entry {
    ObjectInfo object;
    std::string cause;
  };

  std::map<std::string, Entry> by_key_;
  std::string last_cause_;
};

}  // namespace sluice::core
