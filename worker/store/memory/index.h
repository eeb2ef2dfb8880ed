#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string_view>
#include <utility>

#include <boost/unordered/unordered_flat_set.hpp>

#include "worker/store/memory/record.h"

namespace sluice::worker {

// Finds the live records by key and version. It holds only their addresses. Not thread-safe.
class Index {
 public:
  // A table that grows stops every reader, and exists twice meanwhile. Many small ones bound both.
  static constexpr std::size_t kTables = 256;

  // These two return null if there is none.
  [[nodiscard]] const Record* newest(std::string_view key) const;
  [[nodiscard]] const Record* find(std::string_view key, std::uint64_t version) const;

  // Returns false if that version is here already.
  bool insert(const Record& record);
  // The record must be here.
  void erase(const Record& record);
  // Returns false if the original is not here.
  bool replace(const Record& original, const Record& copy);

  void for_each_in(std::size_t table, const std::function<void(const Record&)>& visit) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  // About how much memory it takes.
  [[nodiscard]] std::size_t bytes() const;

 private:
  // A table's entry may be pointed at another record of the same key.
  struct Entry {
    mutable const Record* record;
  };

  // A key that is hashed once, both to choose a table and to search it.
  struct Key {
    explicit Key(std::string_view key) : text(key), hash(std::hash<std::string_view>()(key)) {}

    std::string_view text;
    std::size_t hash;
  };

  struct ByKey {
    using is_transparent = void;
    std::size_t operator()(const Key& key) const { return key.hash; }
    std::size_t operator()(Entry entry) const { return Key(entry.record->key()).hash; }
    bool operator()(const Key& key, Entry entry) const { return key.text == entry.record->key(); }
    bool operator()(Entry a, Entry b) const { return a.record->key() == b.record->key(); }
  };

  using Version = std::pair<std::string_view, std::uint64_t>;

  struct ByVersion {
    using is_transparent = void;
    static Version of(Version version) { return version; }
    static Version of(const Record* record) { return {record->key(), record->version()}; }
    bool operator()(const auto& a, const auto& b) const { return of(a) < of(b); }
  };

  using Table = boost::unordered_flat_set<Entry, ByKey, ByKey>;

  // The highest version of each key.
  std::array<Table, kTables> tables_;
  // The lower versions, which are few, because the host soon erases them.
  std::set<const Record*, ByVersion> older_;
  std::size_t size_ = 0;
  std::size_t buckets_ = 0;
};

}  // namespace sluice::worker
