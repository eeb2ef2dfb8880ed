#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coordinator/core/context.h"

namespace sluice::core {

// The lost objects whose keys are known, by loss and by key. A key is in one loss at most. The host
// is told to remember every page that changes.
class LostObjects {
 public:
  static constexpr std::size_t kMostObjects = 1'000'000;
  static constexpr std::size_t kMostKeyBytes = std::size_t{128} << 20U;

  explicit LostObjects(Context& context) : context_(context) {}

  void restore(LostPage page);
  // Leaves out the keys that are lost already.
  void add(LossId loss, const std::vector<ObjectInfo>& objects);
  // Returns the losses that have had any of the keys.
  std::set<LossId> remove(const std::vector<std::string>& keys);
  // Removes the loss's objects, and returns them.
  std::vector<ObjectInfo> take(LossId loss);

  [[nodiscard]] bool is_over_limit() const {
    return page_of_.size() > kMostObjects || key_bytes_ > kMostKeyBytes;
  }
  // Removes a page of the oldest loss, and says whose it was and what it had.
  std::pair<LossId, Amount> evict();

  [[nodiscard]] bool contains(const std::string& key) const { return page_of_.contains(key); }
  [[nodiscard]] Amount amount(LossId loss) const;
  [[nodiscard]] std::vector<std::string> keys(LossId loss, std::size_t limit) const;
  // A part of all losses' objects, in an order that only their removal changes.
  [[nodiscard]] std::vector<ObjectInfo> slice(std::size_t first, std::size_t limit) const;

 private:
  using PageId = std::pair<LossId, std::uint64_t>;
  using Pages = std::map<PageId, std::vector<ObjectInfo>>;

  bool index(const ObjectInfo& object, const PageId& page);
  void unindex(const ObjectInfo& object, LossId loss);
  std::vector<ObjectInfo> take_page(Pages::iterator page);
  void remember(const PageId& id);

  Context& context_;
  Pages pages_;
  std::unordered_map<std::string, PageId> page_of_;
  std::unordered_map<LossId, Amount> amounts_;
  std::size_t key_bytes_ = 0;
  std::uint64_t last_page_ = 0;
};

}  // namespace sluice::core
