#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "transfer/data/objects.h"
#include "worker/store/bucket/catalog.h"

namespace sluice::bucket {

// Spares a reader of many small objects a request for each. Once single reads of a segment have
// cost as much time as reading all of it would, the rest is read at once. At worst that doubles the
// time. Thread-safe.
class ReadAhead {
 public:
  explicit ReadAhead(Catalog& catalog);

  // Returns the object if it has been read ahead. Otherwise the caller reads it by itself.
  [[nodiscard]] std::optional<transfer::Payload> find(const ParkedObject& parked);
  void forget_unused_since(TimePoint time);

 private:
  struct Segment;
  struct Table;

  void start(const std::vector<ParkedObject>& objects, std::uint64_t bytes,
             const std::shared_ptr<Segment>& segment);

  Catalog& catalog_;
  // Downloads may outlive this.
  std::shared_ptr<Table> table_;
};

}  // namespace sluice::bucket
