#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "base/logger.h"
#include "transfer/data/incoming_batch.h"
#include "transfer/data/scratch.h"
#include "transfer/net/connection.h"

namespace sluice::transfer {

// The listening side of the engine: it takes batches into the sink, and serves fetches from the
// source. Thread-safe. It must outlive its connections.
class Receiver {
 public:
  Receiver(ObjectSource& source, ObjectSink& sink, std::function<void()> on_readers_changed,
           Logger log);

  // Answers the connection, on its own thread, until it closes.
  void serve(std::shared_ptr<Connection> connection);

  [[nodiscard]] std::uint32_t readers() const { return readers_; }

 private:
  class ConnectionHandler;

  ObjectSource& source_;
  ObjectSink& sink_;
  std::function<void()> on_readers_changed_;
  Logger log_;
  ScratchSink scratch_sink_;
  BatchTable batch_table_;
  std::atomic<BatchTable::Owner> connections_accepted_ = 0;
  std::atomic<std::uint32_t> readers_ = 0;
};

}  // namespace sluice::transfer
