#include "worker/store/memory/store.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "worker/store/memory/contents.h"
#include "worker/store/memory/heap_allocator.h"

namespace sluice::worker {

using transfer::Origin;
using transfer::Slot;

// What the store shares with its slots, which may outlive it. The mutex of Contents guards it all.
struct Store::State : Contents {
  State(std::uint64_t most_bytes, const std::shared_ptr<Allocator>& given)
      : Contents(most_bytes, given),
        allocator(given ? given : std::make_shared<HeapAllocator>()),
        limit(most_bytes) {}

  std::uint64_t& incoming(Origin::Kind kind) {
    return kind == Origin::Kind::drain ? incoming_drains : incoming_writes;
  }

  [[nodiscard]] std::uint64_t room(Origin::Kind kind) const {
    const std::uint64_t unused = limit - payload_bytes() - incoming_writes;
    const std::uint64_t for_drains =
        kind == Origin::Kind::drain ? incoming_drains : std::max(reserved, incoming_drains);
    return unused - std::min(unused, for_drains);
  }

  // Garbage may take the place of payload that is neither here nor expected.
  [[nodiscard]] bool must_compact() const {
    const std::uint64_t unused = room(Origin::Kind::drain);
    return excess_garbage() > unused - std::min(unused, expected);
  }

  // Keeps a live record's payload valid.
  [[nodiscard]] std::shared_ptr<const void> owner_of(const Record& record) const {
    if (record.is_indirect()) return Block::of(record).self;
    return log.segment_of(record);
  }

  std::shared_ptr<Allocator> allocator;
  std::uint64_t limit;
  std::uint64_t incoming_writes = 0;
  std::uint64_t incoming_drains = 0;
  std::uint64_t reserved = 0;
  // What the allocator was last told to expect, less what has begun to arrive since.
  std::uint64_t expected = 0;
};

// Owns a slot's room and memory. Methods that take the lock need it; the others must not have it.
class Store::Arrival {
 public:
  explicit Arrival(std::shared_ptr<State> state) : state_(std::move(state)) {}

  Arrival(const Arrival&) = delete;
  Arrival& operator=(const Arrival&) = delete;

  ~Arrival() {
    if (!incoming_as_ && !is_writing_) return;
    if (is_writing_ && record_ == nullptr) Record::write_filler(space_.bytes, space_.segment->id());
    const Log::Lock lock(state_->mutex);
    end_incoming(lock);
    if (!is_writing_) return;
    state_->log.end_write(*space_.segment);
    state_->log.release(*space_.segment, space_.bytes.size());
  }

  // Holds on to a version that is here already, in case it is erased before the commit.
  ObjectInfo duplicate(const Record& record, const Log::Lock& /*lock*/) {
    record_ = &record;
    space_.segment = state_->log.segment_of(record);
    if (record.is_indirect()) block_ = Block::of(record).self;
    size_ = Contents::payload_of(record).size();
    return record.info(size_);
  }

  // Returns where the payload goes, or nothing if there is no memory. It leaves the lock unlocked.
  std::optional<std::span<std::byte>> begin(const ObjectInfo& object, Origin::Kind kind,
                                            Log::Lock& lock) {
    State& state = *state_;
    size_ = object.size;
    incoming_as_ = kind;
    state.incoming(kind) += size_;
    if (kind == Origin::Kind::drain) state.expected -= std::min(state.expected, size_);

    const bool is_packed = state.log.packs(object);
    const std::size_t length = Record::length_for(object, is_packed ? size_ : sizeof(void*));
    const bool takes_memory =
        !state.log.has_room_in_head(length) || (!is_packed && size_ > Log::kSmallPayload);
    while (takes_memory && state.must_compact() && state.compact(lock)) {
    }
    std::optional<Log::Space> space = state.log.append(length, lock);
    lock.unlock();
    if (!space) return std::nullopt;
    space_ = std::move(*space);
    is_writing_ = true;
    if (is_packed) return space_.bytes.first(size_);
    block_ = std::make_shared<Block>(state.allocator, size_);
    return block_->bytes().empty() ? std::nullopt : std::optional(block_->bytes());
  }

  // The record is written after its payload, so that reserving takes no page faults.
  void write_record(const ObjectInfo& object) {
    if (record_ != nullptr) return;
    const void* const address = block_.get();
    if (block_) std::memcpy(space_.bytes.data(), static_cast<const void*>(&address), sizeof(void*));
    record_ = &Record::write(space_.bytes, space_.segment->id(), object,
                             block_ ? sizeof(void*) : size_, block_ != nullptr);
  }

  // Returns whether the store has that version now.
  bool commit(Log::Lock& lock) {
    end_incoming(lock);
    const auto is_held = [this] {
      return state_->index.find(record_->key(), record_->version()) != nullptr;
    };
    if (!is_writing_) {
      if (is_held()) return true;
      std::optional<Contents::Copy> copy = state_->copy(*record_, lock);
      if (!copy) return false;
      space_ = std::move(copy->space);
      record_ = copy->record;
      is_writing_ = true;
    }
    // Only a duplicate whose first copy was erased meanwhile can lack room by now.
    if (size_ > state_->room(Origin::Kind::drain)) return is_held();
    if (state_->insert(*record_, block_)) {
      state_->log.end_write(*space_.segment);
      is_writing_ = false;
    }
    return true;
  }

 private:
  void end_incoming(const Log::Lock& /*lock*/) {
    if (incoming_as_) state_->incoming(*incoming_as_) -= size_;
    incoming_as_.reset();
  }

  std::shared_ptr<State> state_;
  Log::Space space_;
  std::shared_ptr<Block> block_;
  const Record* record_ = nullptr;
  std::uint64_t size_ = 0;
  std::optional<Origin::Kind> incoming_as_;
  // The space has been appended to the log, and its record is not in the index.
  bool is_writing_ = false;
};

Store::Store(std::uint64_t limit, const std::shared_ptr<Allocator>& allocator, OnCommit on_commit)
    : state_(std::make_shared<State>(limit, allocator)), on_commit_(std::move(on_commit)) {}

Store::~Store() = default;

std::optional<transfer::Payload> Store::open(const ObjectRef& object) {
  std::unique_lock lock(state_->mutex);
  const Record* const record = state_->index.find(object.key, object.version);
  if (record == nullptr) return std::nullopt;
  const std::span<const std::byte> bytes = Contents::payload_of(*record);
  ObjectInfo info = record->info(bytes.size());
  std::shared_ptr<const void> owner = state_->owner_of(*record);
  lock.unlock();
  return transfer::Payload{std::move(info), {bytes}, std::move(owner)};
}

std::optional<LocalObject> Store::read(const std::string& key) const {
  const std::scoped_lock lock(state_->mutex);
  const Record* const record = state_->index.newest(key);
  if (record == nullptr) return std::nullopt;
  return LocalObject{Contents::payload_of(*record), state_->owner_of(*record)};
}

std::optional<Slot> Store::reserve(const ObjectInfo& object, Origin origin) {
  auto arrival = std::make_shared<Arrival>(state_);
  std::unique_lock lock(state_->mutex);
  if (const Record* const held = state_->index.find(object.key, object.version)) {
    ObjectInfo info = arrival->duplicate(*held, lock);
    return Slot{.info = std::move(info), .owner = std::move(arrival), .complete = true};
  }
  if (object.size > state_->room(origin.kind)) return std::nullopt;
  const auto bytes = arrival->begin(object, origin.kind, lock);
  if (!bytes) return std::nullopt;
  return Slot{object, *bytes, std::move(arrival)};
}

void Store::commit(std::vector<Slot> slots, Origin origin) {
  std::vector<ObjectInfo> kept = keep(std::move(slots));
  if (on_commit_ && !kept.empty()) on_commit_(std::move(kept), origin);
}

std::vector<ObjectInfo> Store::keep(std::vector<Slot> slots) {
  const auto arrival_of = [](const Slot& slot) { return static_cast<Arrival*>(slot.owner.get()); };
  for (const Slot& slot : slots) arrival_of(slot)->write_record(slot.info);
  std::vector<ObjectInfo> committed;
  committed.reserve(slots.size());
  std::unique_lock lock(state_->mutex);
  for (Slot& slot : slots) {
    if (arrival_of(slot)->commit(lock)) committed.push_back(std::move(slot.info));
  }
  lock.unlock();
  slots.clear();
  return committed;
}

bool Store::erase(const ObjectRef& object) {
  std::unique_lock lock(state_->mutex);
  const Record* const record = state_->index.find(object.key, object.version);
  if (record == nullptr) return false;
  const auto memory = state_->erase(*record);
  lock.unlock();
  return true;
}

bool Store::compact() {
  std::unique_lock lock(state_->mutex);
  state_->log.seal_sparse_heads(lock);
  return state_->compact(lock);
}

// Memory that garbage still takes is not expected, or the two together could pass the bound.
void Store::set_reserved(std::uint64_t bytes) {
  std::unique_lock lock(state_->mutex);
  state_->reserved = bytes;
  const std::uint64_t yet_to_come = bytes - std::min(bytes, state_->incoming_drains);
  const std::uint64_t room = state_->room(Origin::Kind::drain);
  const std::uint64_t expected =
      std::min(yet_to_come, room - std::min(room, state_->excess_garbage()));
  state_->expected = expected;
  lock.unlock();
  state_->allocator->expect(expected);
}

std::optional<std::vector<ObjectInfo>> Store::list(std::size_t part) const {
  if (part >= Index::kTables) return std::nullopt;
  const std::scoped_lock lock(state_->mutex);
  std::vector<ObjectInfo> objects;
  state_->index.for_each_in(part, [&](const Record& record) {
    objects.push_back(record.info(Contents::payload_of(record).size()));
  });
  return objects;
}

Store::Totals Store::totals() const {
  const std::scoped_lock lock(state_->mutex);
  return {.bytes = state_->payload_bytes(),
          .objects = state_->index.size(),
          .incoming_bytes = state_->incoming_writes + state_->incoming_drains};
}

Store::Overhead Store::overhead() const {
  const std::scoped_lock lock(state_->mutex);
  return {state_->record_bytes(), state_->exceeds_bound()};
}

std::uint64_t Store::room_for_writes() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->room(Origin::Kind::write);
}

}  // namespace sluice::worker
