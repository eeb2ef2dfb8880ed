#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "sluice/object_store.h"

namespace sluice::test {

// An application's own store.
class MapStore : public ObjectStore {
 public:
  using Bytes = std::vector<std::byte>;

  // These four are the application's own ways.
  void set(const std::string& key, Bytes bytes, std::uint64_t version = 0) {
    const std::scoped_lock lock(mutex_);
    map_[key] = {version, std::make_shared<const Bytes>(std::move(bytes))};
  }
  void erase(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    map_.erase(key);
  }
  void make_own(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    map_.at(key).is_received = false;
  }
  std::map<std::string, Bytes> contents() {
    const std::scoped_lock lock(mutex_);
    std::map<std::string, Bytes> all;
    for (const auto& [key, entry] : map_) all[key] = *entry.bytes;
    return all;
  }

  Totals totals() override {
    const std::scoped_lock lock(mutex_);
    Totals sums{0, map_.size()};
    for (const auto& [key, entry] : map_) sums.bytes += entry.bytes->size();
    return sums;
  }
  std::vector<ObjectInfo> list() override {
    ++listings;
    const std::scoped_lock lock(mutex_);
    std::vector<ObjectInfo> objects;
    objects.reserve(map_.size());
    for (const auto& [key, entry] : map_) objects.push_back(entry.info(key));
    return objects;
  }
  std::optional<View> read(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    const auto found = map_.find(key);
    if (found == map_.end()) return {};
    const auto& bytes = found->second.bytes;
    // Two parts, as of a header and an array.
    const std::span all(*bytes);
    return View{
        found->second.info(key), {all.first(all.size() / 3), all.subspan(all.size() / 3)}, bytes};
  }
  std::optional<Reservation> reserve(const ObjectInfo& object) override {
    const auto bytes = std::make_shared<Bytes>(object.size);
    return Reservation{*bytes, bytes};
  }
  bool accept(const ObjectInfo& object, Reservation reservation) override {
    const std::scoped_lock lock(mutex_);
    Entry& entry = map_[object.key];
    if (entry.bytes && entry.version >= object.version) return false;
    entry = {object.version, std::static_pointer_cast<Bytes>(reservation.owner),
             object.is_received};
    return true;
  }
  void drop(const std::string& key, std::uint64_t version) override {
    const std::scoped_lock lock(mutex_);
    const auto found = map_.find(key);
    if (found != map_.end() && found->second.version == version) map_.erase(found);
  }

  std::atomic<int> listings = 0;

 private:
  struct Entry {
    std::uint64_t version = 0;
    std::shared_ptr<const Bytes> bytes;
    bool is_received = false;

    [[nodiscard]] ObjectInfo info(const std::string& key) const {
      return {.key = key, .version = version, .size = bytes->size(), .is_received = is_received};
    }
  };

  std::mutex mutex_;
  std::map<std::string, Entry> map_;
};

}  // namespace sluice::test
