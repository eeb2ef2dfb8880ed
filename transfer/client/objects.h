#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transfer/client/blocking_transfer.h"
#include "transfer/data/data_client.h"
#include "transfer/rpc/session.h"

namespace sluice::control {

// A client's connections to the coordinator and the workers.
struct Connections {
  Connections(const Endpoint& coordinator, const Security& security,
              const transfer::Deadline& deadline)
      : session(coordinator, security, deadline), sender(security), data(security) {}

  Session session;
  BlockingTransfer sender;
  transfer::DataClient data;
  Client::OnProgress on_progress;
};

// Puts, gets and removes objects for one call of a client, and tries again when a worker fails.
// Its functions throw Error.
class Objects {
 public:
  // How a put of several items has failed.
  struct PutFailure {
    Error error;
    // Whether each item is known to be stored all the same.
    std::vector<bool> stored;
  };

  Objects(Connections& connections, const transfer::Deadline& deadline)
      : connections_(connections), deadline_(deadline) {}

  void put(const PutItem& item, const PutOptions& options);
  [[nodiscard]] std::vector<std::byte> get(const std::string& key);
  [[nodiscard]] std::size_t get_into(const std::string& key, std::span<std::byte> buffer);
  bool remove(const std::string& key);

  // Sends the items of a put that has begun, and ends it. Returns what went wrong, where another
  // attempt may do better.
  [[nodiscard]] std::optional<PutFailure> finish_put(const Placement& place,
                                                     std::span<const PutItem> items,
                                                     const PutOptions& options);

 private:
  void get(const std::string& key, const transfer::DataClient::Allocate& allocate);
  std::optional<Error> try_get(const std::string& key, const Location& location,
                               const transfer::DataClient::Allocate& allocate);
  void deliver(const Endpoint& worker, std::uint64_t version, std::span<const PutItem> items,
               const PutOptions& options);
  std::vector<bool> give_up_put(std::uint64_t version, std::size_t items);

  Connections& connections_;
  transfer::Deadline deadline_;
};

}  // namespace sluice::control
