#include "transfer/data/incoming_batch.h"

#include <algorithm>

namespace sluice::transfer {

IncomingBatch::IncomingBatch(const Offer& offer, ObjectSink& sink,
                             const std::function<bool()>& make_room,
                             std::vector<OfferReply::Answer>& answers)
    : sink_(sink),
      origin_(offer.origin.value_or(Origin{})),
      is_probe_(!offer.origin),
      chunk_bytes_(offer.chunk_bytes) {
  std::vector<Slot> complete;
  slots_.reserve(offer.objects.size());
  for (const ObjectInfo& object : offer.objects) {
    std::optional<Slot> slot = sink_.reserve(object, origin_);
    if (!slot && make_room()) slot = sink_.reserve(object, origin_);
    if (!slot) {
      answers.push_back(OfferReply::Answer::no_room);
    } else if (slot->complete || object.size == 0) {
      answers.push_back(OfferReply::Answer::have);
      complete.push_back(std::move(*slot));
    } else {
      SLUICE_CHECK(slot->bytes.size() == object.size);
      answers.push_back(OfferReply::Answer::send);
      extents_.append(to_buffer(slot->bytes));
      bytes_missing_.push_back(object.size);
      slots_.push_back(std::move(*slot));
    }
  }
  stored_.resize(count_chunks(extents_.size(), chunk_bytes_));
  if (!complete.empty()) sink_.commit(std::move(complete), origin_);
}

std::optional<Buffers> IncomingBatch::begin_chunk(const Chunk& chunk, std::function<void()> evict) {
  const std::scoped_lock lock(mutex_);
  Buffers destination;
  if (chunk.index < stored_.size()) {
    destination = extents_.slice(chunk.index * chunk_bytes_, chunk_bytes_);
  }
  const std::size_t size = total_size(destination);
  if (chunk.compressed ? chunk.bytes >= size : chunk.bytes != size) {
    throw Error(Errc::protocol, "bad data message: a chunk lies outside its batch");
  }
  if (stored_[chunk.index]) return std::nullopt;
  if (const auto earlier = arriving_.find(chunk.index); earlier != arriving_.end()) {
    earlier->second();
    return std::nullopt;
  }
  arriving_[chunk.index] = std::move(evict);
  return destination;
}

void IncomingBatch::end_chunk(const Chunk& chunk, bool intact) {
  const std::uint64_t offset = chunk.index * chunk_bytes_;
  std::vector<Slot> complete;
  {
    const std::scoped_lock lock(mutex_);
    arriving_.erase(chunk.index);
    if (!intact) return;
    stored_[chunk.index] = true;
    std::size_t slot = extents_.piece_at(offset);
    for (const iovec& piece : extents_.slice(offset, chunk_bytes_)) {
      bytes_missing_[slot] -= piece.iov_len;
      if (bytes_missing_[slot] == 0) complete.push_back(std::move(slots_[slot]));
      ++slot;
    }
  }
  if (!complete.empty()) sink_.commit(std::move(complete), origin_);
}

bool IncomingBatch::has(const Chunk& chunk) const {
  const std::scoped_lock lock(mutex_);
  return stored_.at(chunk.index);
}

bool IncomingBatch::is_complete() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(bytes_missing_, [](std::uint64_t bytes) { return bytes == 0; });
}

bool BatchTable::add(BatchId id, Owner owner, const std::shared_ptr<IncomingBatch>& batch) {
  const std::scoped_lock lock(mutex_);
  return batches_.try_emplace(id, Entry{owner, batch}).second;
}

bool BatchTable::adopt(BatchId id, Owner owner) {
  const std::scoped_lock lock(mutex_);
  const auto found = batches_.find(id);
  if (found == batches_.end()) return false;
  found->second.owner = owner;
  orphans_.erase(id);
  return true;
}

void BatchTable::remove(BatchId id) {
  decltype(batches_)::node_type removed;
  const std::scoped_lock lock(mutex_);
  removed = batches_.extract(id);
  orphans_.erase(id);
}

std::shared_ptr<IncomingBatch> BatchTable::find(BatchId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = batches_.find(id);
  return found == batches_.end() ? nullptr : found->second.batch;
}

void BatchTable::abandon(BatchId id, Owner owner) {
  decltype(batches_)::node_type removed;
  const std::scoped_lock lock(mutex_);
  const auto found = batches_.find(id);
  if (found == batches_.end() || found->second.owner != owner) return;
  if (found->second.batch->is_drain()) {
    orphans_[id] = owner;
  } else {
    removed = batches_.extract(found);
  }
}

bool BatchTable::remove_orphans(std::optional<Owner> owner) {
  std::vector<decltype(batches_)::node_type> removed;
  const std::scoped_lock lock(mutex_);
  std::erase_if(orphans_, [&](const auto& orphan) {
    const bool chosen = !owner || orphan.second == *owner;
    if (chosen) removed.push_back(batches_.extract(orphan.first));
    return chosen;
  });
  return !removed.empty();
}

}  // namespace sluice::transfer
