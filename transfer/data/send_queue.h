#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "transfer/data/extents.h"
#include "transfer/data/messages.h"

namespace sluice::transfer {

// The state of one call of `send`, shared by its batches. It reports its result when the last batch
// is destroyed, so that no stream still reads a payload by then. Thread-safe.
class SendOperation {
 public:
  using Open = std::function<std::optional<Payload>(const ObjectRef&)>;
  using Done = std::function<void(std::optional<Error>)>;
  using Filter = std::function<bool(const SendOperation&)>;

  // An operation without an origin is a probe.
  SendOperation(std::optional<Origin> origin, Open open, Done done, OnChunk on_chunk = {})
      : origin_(origin),
        open_(std::move(open)),
        on_chunk_(std::move(on_chunk)),
        done_(std::move(done)) {}
  ~SendOperation() { report(); }

  [[nodiscard]] const std::optional<Origin>& origin() const { return origin_; }
  [[nodiscard]] std::optional<Payload> open(const ObjectRef& object) const { return open_(object); }
  void note_stored(std::uint64_t bytes) const {
    if (on_chunk_) on_chunk_(bytes);
  }

  // Records an error that affects one object. Only the first is kept, and `fail` overrides it.
  void record_object_error(const Error& cause);
  void fail(const Error& cause);

  // Calls `done`, unless it has been called already.
  void report();

 private:
  std::optional<Origin> origin_;
  Open open_;
  OnChunk on_chunk_;
  std::mutex mutex_;
  Done done_;
  std::optional<Error> error_;
};

// The batches and chunks that are queued or in flight to one peer. It decides what to write next,
// and does no I/O. Thread-safe.
class SendQueue {
 public:
  struct Batch;
  using ChunkId = std::pair<BatchId, std::uint64_t>;

  struct OutgoingChunk {
    BatchId batch = 0;
    std::uint64_t index = 0;
    Buffers payload;
    bool is_probe = false;
    // Keeps `payload` valid.
    std::shared_ptr<const Batch> owner;
  };

  // Batches are cut to keep this many streams busy.
  explicit SendQueue(std::size_t streams);

  // Returns false, and leaves `objects` untouched, once the queue is closed.
  [[nodiscard]] bool submit(const std::shared_ptr<SendOperation>& operation,
                            std::vector<ObjectRef>& objects);

  // The offers, resumptions and closes that are due. Call it from one thread.
  [[nodiscard]] std::vector<Message> take_messages();
  [[nodiscard]] std::optional<OutgoingChunk> take_chunk();

  // Each returns true if it has made chunks or messages due. They throw Error at a bad answer.
  bool on_offer_reply(const OfferReply& reply);
  bool on_ack(const Ack& ack);
  bool on_resumed(const Ack& ack);
  bool abort(const SendOperation::Filter& chosen);

  // Queues a chunk again, because its stream broke before the acknowledgement.
  void requeue(ChunkId chunk);
  // Called when the offer stream breaks. The next one resumes the open batches, or offers them
  // again.
  void restart_offers();

  // Fails every operation, and refuses new ones.
  void close(const Error& cause);
  // Returns whether it is closed now.
  bool close_if_idle_for(Duration duration);

  [[nodiscard]] std::size_t chunks_due() const;
  [[nodiscard]] bool idle() const;

 private:
  using Batches = std::vector<std::shared_ptr<Batch>>;

  bool fail_batch(BatchId id);
  void end_batch(BatchId id);

  // No batch may be destroyed under this lock, because that may run its operation's callback.
  mutable std::mutex mutex_;
  std::size_t streams_;
  bool closed_ = false;
  BatchId next_id_;
  TimePoint last_busy_;
  std::deque<std::shared_ptr<Batch>> waiting_;
  std::map<BatchId, std::shared_ptr<Batch>> open_;
  std::deque<ChunkId> chunks_;
  std::vector<BatchId> to_resume_;
  std::vector<BatchId> ended_;
};

}  // namespace sluice::transfer
