#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/vocabulary.h"

// The two ends of a transfer. The engine calls both from several threads at once.
namespace sluice::transfer {

// Is told the size of each chunk that has arrived. It may be empty, and must not block.
using OnChunk = std::function<void(std::uint64_t bytes)>;

// An object's bytes, in the memory where they live.
struct Payload {
  ObjectInfo info;
  // Concatenated, they are `info.size` bytes long.
  std::vector<std::span<const std::byte>> parts;
  // Keeps `parts` valid and unchanged, even if the object is removed meanwhile.
  std::shared_ptr<const void> owner;
};

// Why a source has not opened an object.
struct Absence {
  // The source is still loading or checking it, so the reader is to ask again.
  bool is_coming = false;
  // Empty if that version is simply not here.
  std::string why;
};

class ObjectSource {
 public:
  virtual ~ObjectSource() = default;

  // Returns nothing if that version is not here.
  [[nodiscard]] virtual std::optional<Payload> open(const ObjectRef& object) = 0;
  // Follows an `open` that has returned nothing.
  [[nodiscard]] virtual Absence explain(const ObjectRef& /*object*/) { return {}; }
};

// Room for one incoming object. The room is given back when the last copy of `owner` goes.
struct Slot {
  ObjectInfo info;
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
  // The sink has this version already. `bytes` is empty, and nothing need be sent.
  bool complete = false;
};

// Why objects arrive. A drain may use room that is reserved for leavers; a write may not.
struct Origin {
  enum class Kind { write, drain };
  Kind kind = Kind::write;
  // The coordinator's id of the write or the Send.
  CommandId id = 0;
};

class ObjectSink {
 public:
  virtual ~ObjectSink() = default;

  // Sets aside room for the whole object. Returns nothing if it does not fit.
  [[nodiscard]] virtual std::optional<Slot> reserve(const ObjectInfo& object, Origin origin) = 0;

  // Takes slots that are full, and whose checksums have matched. A version may arrive twice. If it
  // throws Error, the transfer fails.
  virtual void commit(std::vector<Slot> slots, Origin origin) = 0;
};

}  // namespace sluice::transfer
