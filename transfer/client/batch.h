#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transfer/client/objects.h"

namespace sluice::control {

// One batched call of a client. It tries a page of items at a time, and leaves each item that this
// has not finished to a single call, which retries and names the cause of a failure. Each function
// ends by throwing BatchError if any item has failed.
class Batch {
 public:
  Batch(Connections& connections, const transfer::Deadline& deadline)
      : connections_(connections), deadline_(deadline), objects_(connections, deadline) {}

  void put(std::span<const PutItem> items, const PutOptions& options);
  void get(std::span<const std::string> keys, const Client::OnObject& on_object);
  std::vector<bool> remove(std::span<const std::string> keys);

 private:
  // These return which of the page's items are done.
  std::vector<bool> put_page(std::span<const PutItem> page, const PutOptions& options);
  std::vector<bool> get_page(std::span<const std::string> page, std::size_t first,
                             const Client::OnObject& on_object);
  // Returns nothing if the keys are to be removed one by one.
  std::optional<std::vector<bool>> remove_page(std::span<const std::string> page,
                                               std::size_t first);

  // Returns whether the item's call was made, and has succeeded.
  bool call_for(std::size_t index, const std::function<void()>& call);
  void fail(std::size_t index, const Error& error);
  void throw_failures();

  Connections& connections_;
  transfer::Deadline deadline_;
  Objects objects_;
  std::map<std::size_t, Error> failures_;
  // An error that every later item would only wait for in turn.
  std::optional<Error> fatal_;
};

}  // namespace sluice::control
