#include "transfer/data/inbox.h"

namespace sluice::transfer {

Arrival::Arrival(const Offer& offer, ObjectSink& sink, std::vector<Verdict::Answer>& answers)
    : sink_(sink), origin_(offer.origin.value()), chunk_bytes_(offer.chunk_bytes) {
  std::vector<Slot> complete;
  slots_.reserve(offer.objects.size());
  for (const ObjectInfo& object : offer.objects) {
    std::optional<Slot> slot = sink_.reserve(object, origin_);
    if (!slot) {
      answers.push_back(Verdict::Answer::no_room);
    } else if (slot->complete || object.size == 0) {
      answers.push_back(Verdict::Answer::have);
      complete.push_back(std::move(*slot));
    } else {
      SLUICE_CHECK(slot->bytes.size() == object.size);
      answers.push_back(Verdict::Answer::send);
      extents_.append(to_buffer(slot->bytes));
      bytes_missing_.push_back(object.size);
      slots_.push_back(std::move(*slot));
    }
  }
  chunks_.resize(count_chunks(extents_.size(), chunk_bytes_));
  if (!complete.empty()) sink_.commit(std::move(complete), origin_);
}

std::optional<Buffers> Arrival::claim(const Chunk& chunk) {
  const std::uint64_t offset = chunk.index * chunk_bytes_;
  {
    const std::scoped_lock lock(mutex_);
    if (chunk.index >= chunks_.size() ||
        chunk.bytes != std::min<std::uint64_t>(chunk_bytes_, extents_.size() - offset)) {
      throw Error(Errc::protocol, "bad data message: a chunk lies outside its batch");
    }
    if (chunks_[chunk.index] != State::missing) return std::nullopt;
    chunks_[chunk.index] = State::arriving;
  }
  return extents_.slice(offset, chunk.bytes);
}

void Arrival::settle(const Chunk& chunk, bool intact) {
  const std::uint64_t offset = chunk.index * chunk_bytes_;
  std::vector<Slot> complete;
  {
    const std::scoped_lock lock(mutex_);
    chunks_[chunk.index] = intact ? State::stored : State::missing;
    if (!intact) return;
    std::size_t slot = extents_.piece_at(offset);
    for (const iovec& piece : extents_.slice(offset, chunk.bytes)) {
      bytes_missing_[slot] -= piece.iov_len;
      if (bytes_missing_[slot] == 0) complete.push_back(std::move(slots_[slot]));
      ++slot;
    }
  }
  if (!complete.empty()) sink_.commit(std::move(complete), origin_);
}

bool Arrival::has(const Chunk& chunk) const {
  const std::scoped_lock lock(mutex_);
  return chunks_.at(chunk.index) == State::stored;
}

bool Inbox::add(BatchId id, const std::shared_ptr<Arrival>& arrival) {
  const std::scoped_lock lock(mutex_);
  return arrivals_.try_emplace(id, arrival).second;
}

void Inbox::remove(BatchId id) {
  decltype(arrivals_)::node_type removed;  // gives its room back after the lock
  const std::scoped_lock lock(mutex_);
  removed = arrivals_.extract(id);
}

std::optional<std::shared_ptr<Arrival>> Inbox::find(BatchId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = arrivals_.find(id);
  if (found == arrivals_.end()) return std::nullopt;
  return found->second;
}

}  // namespace sluice::transfer
