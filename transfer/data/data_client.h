#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/vocabulary.h"
#include "transfer/data/objects.h"
#include "transfer/net/deadline.h"

namespace sluice::transfer {

// Reads objects from workers and writes pages of small ones, on the calling thread and over
// connections of its own, so that nothing waits behind a drain. Calls throw Error when they fail.
// Not thread-safe.
class DataClient {
 public:
  // Returns memory of exactly this size, or throws Error. It is called again if a chunk is corrupt.
  using Allocate = std::function<std::span<std::byte>(std::uint64_t size)>;
  using Contents = std::vector<std::optional<std::span<const std::byte>>>;

  explicit DataClient(const Security& security);
  ~DataClient();

  // Errc::not_found if that version is not there.
  void fetch(const Endpoint& peer, const ObjectRef& object, const Allocate& allocate,
             const Deadline& deadline = {}, const OnChunk& on_chunk = {});

  // Reads up to kMaxBatchObjects in one exchange. The peer leaves out those that it lacks, cannot
  // open quickly, or cannot fit in kChunkBytes. The bytes are valid until the next such call.
  [[nodiscard]] Contents fetch_many(const Endpoint& peer, std::vector<ObjectRef> objects,
                                    const Deadline& deadline = {});

  // Writes up to kMaxBatchObjects in one exchange, without a copy. Returns false unless the peer
  // has committed them all, as when it lacks room or is too old. An Engine can then send them, and
  // find out why.
  [[nodiscard]] bool try_write(const Endpoint& peer, std::vector<ObjectInfo> objects,
                               std::span<const std::span<const std::byte>> contents,
                               const Deadline& deadline = {});

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice::transfer
