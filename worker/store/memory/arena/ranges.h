#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace sluice::worker {

struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] std::size_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// A set of offsets, kept as ranges that do not touch. Not thread-safe.
class Ranges {
 public:
  // Either may overlap what is there, in any way.
  void add(Range range);
  void remove(Range range);

  [[nodiscard]] std::optional<Range> containing(std::size_t offset) const;
  // The smallest range of at least `size`, and the lowest of those.
  [[nodiscard]] std::optional<Range> best_fit(std::size_t size) const;
  [[nodiscard]] std::optional<Range> largest() const;
  [[nodiscard]] std::size_t total() const { return total_; }

 private:
  using Ends = std::map<std::size_t, std::size_t>;

  // The first range that ends at or after `offset`.
  [[nodiscard]] Ends::const_iterator reaching(std::size_t offset) const;
  void insert(Range range);
  Ends::const_iterator erase(Ends::const_iterator position);

  Ends ends_;                                            // by beginning
  std::set<std::pair<std::size_t, std::size_t>> sizes_;  // size, then beginning
  std::size_t total_ = 0;
};

}  // namespace sluice::worker
