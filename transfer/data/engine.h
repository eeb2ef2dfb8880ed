#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/logger.h"
#include "base/vocabulary.h"
#include "sluice/error.h"
#include "transfer/data/objects.h"

namespace sluice::transfer {

struct EngineOptions {
  // If empty, the engine only makes connections, as a client's does.
  std::optional<Endpoint> listen;
  Security security;
  Logger log;
  // Called when the number of peers' fetches under way changes.
  std::function<void()> on_readers_changed;
  // If false, a secret only authenticates peers, and data travels in the clear. Peers must agree.
  bool encrypt = true;
};

// Moves objects between processes, on threads of its own. Thread-safe. Each callback is called
// once, on one of those threads, and must not block. The destructor drops those still due.
class Engine {
 public:
  using Done = std::function<void(std::optional<Error>)>;

  // `source` and `sink` must outlive the engine. Throws Error if it cannot listen.
  Engine(EngineOptions options, ObjectSource& source, ObjectSink& sink);
  ~Engine();

  [[nodiscard]] Endpoint endpoint() const;

  // Copies objects from the source to the peer's sink, after earlier sends to that peer. Succeeds
  // when the peer has committed them all. One that is missing or has no room does not stop the
  // others, and gives Errc::not_found or Errc::no_room at the end.
  void send(Origin origin, const Endpoint& peer, std::vector<ObjectRef> objects, Done done,
            OnChunk on_chunk = {});

  // Ends the drain's send with this id, with Errc::cancelled. Does nothing if it has ended.
  void abort(CommandId id);

  // Measures the path to the peer, using it for about `duration`, and for at most `most_bytes` of
  // payload. It takes no room there.
  void probe(const Endpoint& peer, Duration duration, std::uint64_t most_bytes,
             std::function<void(std::optional<ProbeResult>)> done);

  // How many fetches of more than kSmallFetchBytes this engine is serving.
  [[nodiscard]] std::uint32_t readers() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::transfer
