#include "worker/store/memory/store.h"

#include <algorithm>
#include <mutex>
#include <string_view>
#include <utility>

#include <boost/unordered/unordered_flat_map.hpp>

#include "worker/store/memory/heap_allocator.h"

namespace sluice::worker {

using transfer::Origin;
using transfer::Slot;

// The state that the store shares with its blocks, which may outlive it.
struct Store::Memory {
  std::uint64_t& incoming(Origin::Kind kind) {
    return kind == Origin::Kind::drain ? incoming_drains : incoming_writes;
  }

  [[nodiscard]] std::uint64_t room(Origin::Kind kind) const {
    const std::uint64_t unused = limit - held - incoming_writes;
    const std::uint64_t for_drains =
        kind == Origin::Kind::drain ? incoming_drains : std::max(reserved, incoming_drains);
    return unused - std::min(unused, for_drains);
  }

  std::shared_ptr<Allocator> allocator;
  std::uint64_t limit = 0;

  // Guards the index too. No block may be destroyed under it.
  std::mutex mutex;
  std::uint64_t held = 0;
  std::uint64_t incoming_writes = 0;
  std::uint64_t incoming_drains = 0;
  std::uint64_t reserved = 0;
};

// One object's bytes, shared by the index, its slot and its readers.
class Store::Block {
 public:
  Block(std::shared_ptr<Memory> memory, ObjectInfo info)
      : memory_(std::move(memory)), info_(std::move(info)) {}

  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  ~Block() {
    if (data_ != nullptr) memory_->allocator->deallocate(data_, info_.size);
    if (incoming_as_) {
      const std::scoped_lock lock(memory_->mutex);
      end_incoming();
    }
  }

  // These two need the lock.
  void begin_incoming(Origin::Kind kind) {
    incoming_as_ = kind;
    memory_->incoming(kind) += info_.size;
  }
  void end_incoming() {
    if (incoming_as_) memory_->incoming(*incoming_as_) -= info_.size;
    incoming_as_.reset();
  }

  [[nodiscard]] bool allocate() {
    if (info_.size == 0) return true;
    data_ = memory_->allocator->allocate(info_.size);
    return data_ != nullptr;
  }

  [[nodiscard]] const ObjectInfo& info() const { return info_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data_, info_.size}; }

  // The next lower version of its key, while it is in the index.
  std::shared_ptr<Block> older;

 private:
  std::shared_ptr<Memory> memory_;
  ObjectInfo info_;
  std::byte* data_ = nullptr;
  std::optional<Origin::Kind> incoming_as_;
};

// Each key leads to its highest version, and that to the lower ones, of which there are few.
class Store::Index {
 public:
  [[nodiscard]] std::shared_ptr<Block> newest(std::string_view key) const {
    const auto found = newest_.find(key);
    return found == newest_.end() ? nullptr : found->second;
  }

  [[nodiscard]] std::shared_ptr<Block> find(std::string_view key, std::uint64_t version) const {
    std::shared_ptr<Block> block = newest(key);
    while (block && block->info().version != version) block = block->older;
    return block;
  }

  void insert(std::shared_ptr<Block> block) {
    ++size_;
    const auto [position, is_new] = newest_.try_emplace(block->info().key, block);
    if (is_new) return;
    std::shared_ptr<Block>& link = link_to(position->second, block->info().version);
    block->older = std::move(link);
    link = std::move(block);
    rename(position);
  }

  [[nodiscard]] std::shared_ptr<Block> extract(const ObjectRef& object) {
    const auto position = newest_.find(object.key);
    if (position == newest_.end()) return nullptr;
    std::shared_ptr<Block>& link = link_to(position->second, object.version);
    if (!link || link->info().version != object.version) return nullptr;
    std::shared_ptr<Block> block = std::move(link);
    link = std::move(block->older);
    rename(position);
    --size_;
    return block;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] std::vector<ObjectInfo> list() const {
    std::vector<ObjectInfo> objects;
    objects.reserve(size_);
    for (const auto& [key, first] : newest_) {
      for (const Block* block = first.get(); block != nullptr; block = block->older.get()) {
        objects.push_back(block->info());
      }
    }
    return objects;
  }

 private:
  // A drain of small objects is mostly lookups, and a flat map misses the cache less.
  using Map = boost::unordered_flat_map<std::string_view, std::shared_ptr<Block>,
                                        std::hash<std::string_view>>;

  // The link to the first block whose version is not above this one.
  static std::shared_ptr<Block>& link_to(std::shared_ptr<Block>& first, std::uint64_t version) {
    std::shared_ptr<Block>* link = &first;
    while (*link && (*link)->info().version > version) link = &(*link)->older;
    return *link;
  }

  // The map's key is a view of the key that its first block owns, so it must follow that block.
  void rename(Map::iterator position) {
    std::shared_ptr<Block> first = std::move(position->second);
    newest_.erase(position);
    if (first) newest_.emplace(first->info().key, first);
  }

  Map newest_;
  std::size_t size_ = 0;
};

Store::Store(std::uint64_t limit, std::shared_ptr<Allocator> allocator, OnCommit on_commit)
    : memory_(std::make_shared<Memory>()),
      index_(std::make_unique<Index>()),
      on_commit_(std::move(on_commit)) {
  memory_->allocator = allocator ? std::move(allocator) : std::make_shared<HeapAllocator>();
  memory_->limit = limit;
}

Store::~Store() = default;

std::optional<transfer::Payload> Store::open(const ObjectRef& object) {
  std::unique_lock lock(memory_->mutex);
  std::shared_ptr<Block> block = index_->find(object.key, object.version);
  lock.unlock();
  if (!block) return std::nullopt;
  return transfer::Payload{block->info(), {block->bytes()}, std::move(block)};
}

std::optional<LocalObject> Store::read(const std::string& key) const {
  std::unique_lock lock(memory_->mutex);
  std::shared_ptr<Block> block = index_->newest(key);
  lock.unlock();
  if (!block) return std::nullopt;
  return LocalObject{block->bytes(), std::move(block)};
}

std::optional<Slot> Store::reserve(const ObjectInfo& object, Origin origin) {
  auto block = std::make_shared<Block>(memory_, object);
  {
    const std::scoped_lock lock(memory_->mutex);
    if (const auto held = index_->find(object.key, object.version)) {
      return Slot{.info = held->info(), .owner = held, .complete = true};
    }
    if (object.size > memory_->room(origin.kind)) return std::nullopt;
    block->begin_incoming(origin.kind);
  }
  if (!block->allocate()) return std::nullopt;
  return Slot{object, block->bytes(), std::move(block)};
}

void Store::commit(std::vector<Slot> slots, Origin origin) {
  std::vector<ObjectInfo> kept = keep(std::move(slots));
  if (on_commit_ && !kept.empty()) on_commit_(std::move(kept), origin);
}

std::vector<ObjectInfo> Store::keep(std::vector<Slot> slots) {
  std::vector<ObjectInfo> committed;
  committed.reserve(slots.size());
  {
    const std::scoped_lock lock(memory_->mutex);
    for (Slot& slot : slots) {
      const auto block = std::static_pointer_cast<Block>(slot.owner);
      const ObjectInfo& info = block->info();
      block->end_incoming();
      if (!index_->find(info.key, info.version)) {
        // Only a duplicate whose first copy was erased meanwhile can lack room by now.
        if (info.size > memory_->room(Origin::Kind::drain)) continue;
        index_->insert(block);
        memory_->held += info.size;
      }
      committed.push_back(std::move(slot.info));
    }
  }
  slots.clear();
  return committed;
}

bool Store::erase(const ObjectRef& object) {
  std::shared_ptr<Block> block;  // declared first, to be freed after the lock
  const std::scoped_lock lock(memory_->mutex);
  block = index_->extract(object);
  if (!block) return false;
  memory_->held -= block->info().size;
  return true;
}

void Store::set_reserved(std::uint64_t bytes) {
  std::unique_lock lock(memory_->mutex);
  memory_->reserved = bytes;
  const std::uint64_t yet_to_come = bytes - std::min(bytes, memory_->incoming_drains);
  const std::uint64_t expected = std::min(yet_to_come, memory_->room(Origin::Kind::drain));
  lock.unlock();
  memory_->allocator->expect(expected);
}

std::vector<ObjectInfo> Store::list() const {
  const std::scoped_lock lock(memory_->mutex);
  return index_->list();
}

Store::Totals Store::totals() const {
  const std::scoped_lock lock(memory_->mutex);
  return {.bytes = memory_->held,
          .objects = index_->size(),
          .incoming_bytes = memory_->incoming_writes + memory_->incoming_drains};
}

std::uint64_t Store::room_for_writes() const {
  const std::scoped_lock lock(memory_->mutex);
  return memory_->room(Origin::Kind::write);
}

}  // namespace sluice::worker
