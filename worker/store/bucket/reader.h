#pragma once

#include <memory>
#include <optional>

#include "transfer/data/objects.h"
#include "worker/store/bucket/catalog.h"
#include "worker/store/bucket/read_ahead.h"

namespace sluice::bucket {

// A worker could not read the objects. This reads them too, so that the catalog drops them if the
// fault is the bucket's.
void verify(Catalog& catalog, const std::vector<ObjectRef>& objects, const Logger& log);

// Serves parked objects to readers that have no credentials, such as clients. An object is checked
// before any of it is served, so it is first downloaded: to memory, or if it is large, to a
// temporary file. Thread-safe.
class Reader final : public transfer::ObjectSource {
 public:
  explicit Reader(Catalog& catalog);

  // Waits briefly for the download. An object that takes longer is found by a later call.
  [[nodiscard]] std::optional<transfer::Payload> open(const ObjectRef& object) override;
  [[nodiscard]] transfer::Absence explain(const ObjectRef& object) override;

 private:
  struct Staged;
  struct Table;

  [[nodiscard]] std::shared_ptr<Staged> stage(const ParkedObject& parked);

  Catalog& catalog_;
  // Downloads may outlive the reader.
  std::shared_ptr<Table> table_;
  ReadAhead read_ahead_{catalog_};
  PeriodicThread sweeper_;
};

}  // namespace sluice::bucket
