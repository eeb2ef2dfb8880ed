#pragma once

#include "sluice/object_store.h"

namespace sluice::worker {

// Calls an application's store, and checks what it returns. Whatever goes wrong is thrown as an
// Error that names the call and the key.
class CheckedStore final : public ObjectStore {
 public:
  explicit CheckedStore(ObjectStore& store) : store_(store) {}

  [[nodiscard]] Totals totals() override;
  [[nodiscard]] std::vector<ObjectInfo> list() override;
  [[nodiscard]] std::optional<View> read(const std::string& key) override;
  [[nodiscard]] std::optional<Reservation> reserve(const ObjectInfo& object) override;
  bool accept(const ObjectInfo& object, Reservation reservation) override;
  void drop(const std::string& key, std::uint64_t version) override;

 private:
  ObjectStore& store_;
};

}  // namespace sluice::worker
