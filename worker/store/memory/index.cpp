#include "worker/store/memory/index.h"

#include <iterator>

namespace sluice::worker {

const Record* Index::newest(std::string_view key) const {
  const Key hashed(key);
  const Table& table = tables_[hashed.hash % kTables];
  const auto found = table.find(hashed);
  return found == table.end() ? nullptr : found->record;
}

const Record* Index::find(std::string_view key, std::uint64_t version) const {
  const Record* const highest = newest(key);
  if (highest == nullptr || highest->version() == version) return highest;
  const auto found = older_.find(Version{key, version});
  return found == older_.end() ? nullptr : *found;
}

bool Index::insert(const Record& record) {
  Table& table = tables_[Key(record.key()).hash % kTables];
  const std::size_t buckets = table.bucket_count();
  const auto [entry, is_new] = table.insert({&record});
  buckets_ += table.bucket_count() - buckets;
  if (!is_new) {
    if (entry->record->version() == record.version()) return false;
    const bool is_higher = record.version() > entry->record->version();
    if (!older_.insert(is_higher ? entry->record : &record).second) return false;
    if (is_higher) entry->record = &record;
  }
  ++size_;
  return true;
}

void Index::erase(const Record& record) {
  --size_;
  if (older_.erase(&record) > 0) return;
  const Key key(record.key());
  Table& table = tables_[key.hash % kTables];
  const auto entry = table.find(key);
  const auto after = older_.upper_bound(&record);
  if (after != older_.begin() && (*std::prev(after))->key() == key.text) {
    entry->record = older_.extract(std::prev(after)).value();
    return;
  }
  table.erase(entry);
  // A table never shrinks by itself.
  constexpr std::size_t kSmallestToShrink = 64;
  const std::size_t buckets = table.bucket_count();
  if (buckets >= kSmallestToShrink && table.size() < buckets / 4) {
    table.rehash(0);
    buckets_ -= buckets - table.bucket_count();
  }
}

bool Index::replace(const Record& original, const Record& copy) {
  const Key key(original.key());
  const Table& table = tables_[key.hash % kTables];
  if (const auto entry = table.find(key); entry != table.end() && entry->record == &original) {
    entry->record = &copy;
    return true;
  }
  const auto found = older_.find(&original);
  if (found == older_.end() || *found != &original) return false;
  auto node = older_.extract(found);
  node.value() = &copy;
  older_.insert(std::move(node));
  return true;
}

void Index::for_each_in(std::size_t table, const std::function<void(const Record&)>& visit) const {
  for (const Entry entry : tables_.at(table)) {
    visit(*entry.record);
    const std::string_view key = entry.record->key();
    for (auto it = older_.lower_bound(Version{key, 0}); it != older_.end() && (*it)->key() == key;
         ++it) {
      visit(**it);
    }
  }
}

std::size_t Index::bytes() const {
  constexpr std::size_t kBucketBytes = sizeof(Entry) + 1;
  constexpr std::size_t kNodeBytes = 48;
  return (buckets_ * kBucketBytes) + (older_.size() * kNodeBytes);
}

}  // namespace sluice::worker
