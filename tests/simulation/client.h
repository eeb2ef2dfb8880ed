#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/worker_process.h"

namespace sluice::simulation {

// A user of the fleet. Like the command line, it opens one connection for each operation.
class Client final : public Process {
 public:
  explicit Client(World& world) : Process(world.environment, "client"), world_(world) {}

  // These three do nothing if an earlier operation on the key has not been answered, since the
  // outcome would then depend on an order that nobody knows.
  void put(const std::string& key, std::uint64_t size, std::uint32_t copies = 1);
  void remove(const std::string& key);
  // Asks where the key is, and checks the answer.
  void locate(const std::string& key);

  void drain(const std::string& worker, std::optional<Duration> within);
  void cancel(const std::string& worker);
  void scale(std::uint32_t machines);
  void list(std::function<void(std::vector<ListedObject>)> then);

 private:
  using OnAnswer = std::function<void(Socket&, control::Message)>;

  // `on_answer` gets every answer on the connection, and is not called if there is none.
  void call(control::Message request, OnAnswer on_answer);
  void keep_alive(Socket& socket, int times);
  void store(Socket& socket, const ObjectInfo& object, std::vector<Endpoint> addresses);

  World& world_;
  // The keys with an operation that has not been answered.
  std::map<std::string, ObjectInfo> open_;
};

}  // namespace sluice::simulation
