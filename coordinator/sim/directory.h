#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <boost/container/small_vector.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include "base/vocabulary.h"

namespace sluice::sim {

using ObjectId = std::uint32_t;

// Which simulated worker holds which object. An object's key is its number.
class Directory {
 public:
  struct Object {
    std::uint64_t version = 1;
    std::uint64_t size = 0;
    std::optional<Duration> recompute;
    boost::container::small_vector<std::uint32_t, 3> holders;
  };

  explicit Directory(std::size_t workers) : shelves_(workers) {}

  ObjectId create(std::uint64_t size, std::optional<Duration> recompute);
  // Returns false if the worker held it already.
  bool add_holder(ObjectId id, std::size_t worker);
  void remove_holder(ObjectId id, std::size_t worker);
  // Takes the object from all its holders, and raises its version.
  void supersede(ObjectId id);

  [[nodiscard]] const Object& at(ObjectId id) const { return objects_.at(id); }
  [[nodiscard]] std::size_t size() const { return objects_.size(); }
  [[nodiscard]] bool holds(std::size_t worker, ObjectId id) const;
  [[nodiscard]] std::vector<ObjectId> held_by(std::size_t worker) const;
  [[nodiscard]] std::uint64_t bytes_on(std::size_t worker) const { return shelves_[worker].bytes; }
  [[nodiscard]] std::uint64_t objects_on(std::size_t worker) const {
    return shelves_[worker].ids.size();
  }

  [[nodiscard]] ObjectRef ref(ObjectId id) const;
  [[nodiscard]] ObjectInfo info(ObjectId id) const;
  [[nodiscard]] static ObjectId id_of(const ObjectRef& object);
  [[nodiscard]] bool is_current(const ObjectRef& object) const;

 private:
  struct Shelf {
    boost::unordered_flat_set<ObjectId> ids;
    std::uint64_t bytes = 0;
  };

  std::vector<Object> objects_;
  std::vector<Shelf> shelves_;
};

}  // namespace sluice::sim
