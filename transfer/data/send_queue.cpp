#include "transfer/data/send_queue.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "base/format.h"

namespace sluice::transfer {
namespace {

constexpr int kMaxResendsPerBatch = 32;
// A source may be slow to open objects, and nothing is sent meanwhile.
constexpr std::chrono::milliseconds kLongestOpeningOfBatch{25};

// Even a modest batch should use every stream.
std::uint32_t chunk_bytes_for(std::uint64_t batch_bytes, std::size_t streams) {
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>((batch_bytes + streams - 1) / streams,
                                                              kMinChunkBytes, kChunkBytes));
}

}  // namespace

void SendOperation::record_object_error(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = cause;
}

void SendOperation::fail(const Error& cause) {
  const std::scoped_lock lock(mutex_);
  error_ = cause;
}

void SendOperation::report() {
  std::unique_lock lock(mutex_);
  const Done done = std::exchange(done_, {});
  std::optional<Error> error = error_;
  lock.unlock();
  if (done) done(std::move(error));
}

struct SendQueue::Batch {
  // Opens the objects only now, so that a long queue pins nothing. Those for which there is no time
  // are moved to `rest`.
  Offer open(std::size_t streams, std::vector<ObjectRef>& rest) {
    const auto end_by = std::chrono::steady_clock::now() + kLongestOpeningOfBatch;
    Offer offer{.batch = id, .origin = operation->origin()};
    payloads.reserve(objects.size());
    offer.objects.reserve(objects.size());
    std::uint64_t bytes = 0;
    auto next = objects.begin();
    while (next != objects.end() &&
           (next == objects.begin() || std::chrono::steady_clock::now() < end_by)) {
      const ObjectRef& object = *next++;
      if (std::optional<Payload> payload = operation->open(object)) {
        bytes += payload->info.size;
        offer.objects.push_back(payload->info);
        payloads.push_back(std::move(*payload));
      } else {
        operation->record_object_error(
            Error(Errc::not_found, fmt::format("version {} of '{}' is not here to send",
                                               object.version, printable(object.key))));
      }
    }
    rest.assign(std::make_move_iterator(next), std::make_move_iterator(objects.end()));
    objects.erase(next, objects.end());
    offer.chunk_bytes = chunk_bytes = chunk_bytes_for(bytes, streams);
    return offer;
  }

  void lay_out(const OfferReply& reply) {
    if (std::exchange(answered, true) || reply.answers.size() != payloads.size()) {
      throw_unexpected_message();
    }
    for (std::size_t i = 0; i < payloads.size(); ++i) {
      const ObjectInfo& info = payloads[i].info;
      if (reply.answers[i] == OfferReply::Answer::send) extents.append(payloads[i]);
      if (reply.answers[i] == OfferReply::Answer::no_room) {
        operation->record_object_error(
            Error(Errc::no_room, fmt::format("the receiver has no room for '{}' ({})",
                                             printable(info.key), format_size(info.size))));
      }
    }
    chunks_left = count_chunks(extents.size(), chunk_bytes);
  }

  std::shared_ptr<SendOperation> operation;  // first, to outlive the payloads
  BatchId id = 0;
  std::vector<ObjectRef> objects;
  std::vector<Payload> payloads;
  std::uint32_t chunk_bytes = 0;
  bool answered = false;
  Extents extents;
  std::uint64_t chunks_left = 0;
  int resends = 0;
};

SendQueue::SendQueue(std::size_t streams)
    : streams_(streams),
      next_id_(random_batch_id()),
      last_busy_(std::chrono::steady_clock::now()) {}

bool SendQueue::submit(const std::shared_ptr<SendOperation>& operation,
                       std::vector<ObjectRef>& objects) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return false;
  auto next = std::make_move_iterator(objects.begin());
  const auto end = std::make_move_iterator(objects.end());
  do {
    const auto count = std::min<std::ptrdiff_t>(end - next, kMaxBatchObjects);
    waiting_.push_back(std::make_shared<Batch>(
        Batch{.operation = operation, .id = next_id_++, .objects = {next, next + count}}));
    next += count;
  } while (next != end);
  return true;
}

std::vector<Message> SendQueue::take_messages() {
  std::vector<Message> messages;
  Batches started;
  {
    const std::scoped_lock lock(mutex_);
    for (const BatchId id : std::exchange(ended_, {})) messages.emplace_back(Close{id});
    for (const BatchId id : std::exchange(to_resume_, {})) {
      if (open_.contains(id)) messages.emplace_back(Resume{id});
    }
    while (!waiting_.empty() && open_.size() < kMaxOpenBatches) {
      started.push_back(std::move(waiting_.front()));
      waiting_.pop_front();
      open_.emplace(started.back()->id, started.back());
    }
  }
  for (const auto& batch : started) {
    std::vector<ObjectRef> rest;
    messages.emplace_back(batch->open(streams_, rest));
    const std::scoped_lock lock(mutex_);
    if (rest.empty() || !open_.contains(batch->id)) continue;
    waiting_.push_front(std::make_shared<Batch>(
        Batch{.operation = batch->operation, .id = next_id_++, .objects = std::move(rest)}));
  }
  return messages;
}

std::optional<SendQueue::OutgoingChunk> SendQueue::take_chunk() {
  std::unique_lock lock(mutex_);
  if (chunks_.empty()) return std::nullopt;
  const auto [id, index] = chunks_.front();
  chunks_.pop_front();
  const std::shared_ptr<const Batch> batch = open_.at(id);
  lock.unlock();
  return OutgoingChunk{id, index,
                       batch->extents.slice(index * batch->chunk_bytes, batch->chunk_bytes),
                       !batch->operation->origin(), batch};
}

bool SendQueue::on_offer_reply(const OfferReply& reply) {
  std::shared_ptr<Batch> batch;
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(reply.batch);
  if (found == open_.end()) return false;
  batch = found->second;
  batch->lay_out(reply);
  for (std::uint64_t i = 0; i < batch->chunks_left; ++i) chunks_.emplace_back(batch->id, i);
  if (batch->chunks_left == 0) end_batch(batch->id);
  return true;
}

bool SendQueue::on_ack(const Ack& ack) {
  if (ack.status == Ack::Status::unwanted) return fail_batch(ack.batch);
  std::shared_ptr<Batch> batch;
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(ack.batch);
  if (found == open_.end()) return false;
  batch = found->second;
  if (batch->chunks_left == 0) throw_unexpected_message();
  if (ack.status == Ack::Status::stored) {
    const std::uint64_t rest = batch->extents.size() - (ack.index * batch->chunk_bytes);
    batch->operation->note_stored(std::min<std::uint64_t>(rest, batch->chunk_bytes));
    if (--batch->chunks_left > 0) return false;
  } else if (++batch->resends <= kMaxResendsPerBatch) {
    chunks_.emplace_front(ack.batch, ack.index);
    return true;
  } else {
    batch->operation->fail(Error(Errc::corrupt, "chunks keep arriving with the wrong checksum"));
  }
  end_batch(batch->id);
  return true;
}

bool SendQueue::on_resumed(const Ack& ack) {
  return ack.status != Ack::Status::stored && fail_batch(ack.batch);
}

bool SendQueue::fail_batch(BatchId id) {
  std::shared_ptr<Batch> batch;
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return false;
  batch = found->second;
  batch->operation->fail(Error(Errc::unreachable, "the receiver has given up the transfer"));
  end_batch(id);
  return true;
}

void SendQueue::requeue(ChunkId chunk) {
  const std::scoped_lock lock(mutex_);
  if (open_.contains(chunk.first)) chunks_.push_front(chunk);
}

void SendQueue::restart_offers() {
  Batches unanswered;
  const std::scoped_lock lock(mutex_);
  to_resume_.clear();
  for (const auto& [id, batch] : open_) {
    if (batch->answered) {
      to_resume_.push_back(id);
    } else {
      unanswered.push_back(batch);
    }
  }
  // The old offer may still arrive, so the new one has an id of its own.
  for (const auto& batch : std::views::reverse(unanswered)) {
    end_batch(batch->id);
    waiting_.push_front(std::make_shared<Batch>(Batch{
        .operation = batch->operation, .id = next_id_++, .objects = std::move(batch->objects)}));
  }
}

bool SendQueue::abort(const SendOperation::Filter& chosen) {
  const auto matches = [&](const std::shared_ptr<Batch>& batch) {
    return chosen(*batch->operation);
  };
  Batches aborted;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, batch] : open_) {
      if (matches(batch)) aborted.push_back(batch);
    }
    for (const auto& batch : aborted) end_batch(batch->id);
    std::ranges::copy_if(waiting_, std::back_inserter(aborted), matches);
    std::erase_if(waiting_, matches);
  }
  // A stream may be stuck in one of its chunks, so this report cannot wait for the streams.
  for (const auto& batch : aborted) {
    batch->operation->fail(Error(Errc::cancelled, "the send was aborted"));
    batch->operation->report();
  }
  return !aborted.empty();
}

void SendQueue::close(const Error& cause) {
  Batches failed;
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    for (auto& [id, batch] : open_) failed.push_back(std::move(batch));
    std::ranges::move(waiting_, std::back_inserter(failed));
    open_.clear();
    waiting_.clear();
    chunks_.clear();
  }
  for (const auto& batch : failed) batch->operation->fail(cause);
}

bool SendQueue::close_if_idle_for(Duration duration) {
  const std::scoped_lock lock(mutex_);
  if (open_.empty() && waiting_.empty() &&
      std::chrono::steady_clock::now() - last_busy_ >= duration) {
    closed_ = true;
  }
  return closed_;
}

std::size_t SendQueue::chunks_due() const {
  const std::scoped_lock lock(mutex_);
  return chunks_.size();
}

bool SendQueue::idle() const {
  const std::scoped_lock lock(mutex_);
  return open_.empty() && waiting_.empty();
}

void SendQueue::end_batch(BatchId id) {
  open_.erase(id);
  std::erase_if(chunks_, [&](const auto& chunk) { return chunk.first == id; });
  ended_.push_back(id);
  last_busy_ = std::chrono::steady_clock::now();
}

}  // namespace sluice::transfer
