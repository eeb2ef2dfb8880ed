#pragma once

#include <functional>
#include <stop_token>

#include "python/binding/mailbox.h"
#include "sluice/object_store.h"

namespace sluice::python {

// Stands for an ObjectStore that is written in Python. Each call is posted to the mailbox, and its
// thread waits until Python has answered. So no thread of Sluice's ever runs Python code, which
// could close the worker, collect it, or be ended by the interpreter's exit.
class StoreProxy final : public ObjectStore {
 public:
  [[nodiscard]] Mailbox& mailbox() { return mailbox_; }

  // Fails every call that waits, and every later one.
  void close() { closed_.request_stop(); }
  [[nodiscard]] bool is_closed() const { return closed_.stop_requested(); }

  Totals totals() override;
  std::vector<ObjectInfo> list() override;
  std::optional<View> read(const std::string& key) override;
  std::optional<Reservation> reserve(const ObjectInfo& object) override;
  bool accept(const ObjectInfo& object, Reservation reservation) override;
  void drop(const std::string& key, std::uint64_t version) override;

 private:
  // Both functions run under the GIL, and may outlive the call.
  template <typename Result>
  Result call(const char* method, std::function<nb::tuple()> make_arguments,
              std::function<Result(nb::handle)> convert);

  Mailbox mailbox_;
  std::stop_source closed_;
};

}  // namespace sluice::python
