#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tests/simulation/worker_process.h"

namespace sluice::simulation {

// A user of the fleet. Like the command line, it opens one connection for each operation.
class Client final : public Process {
 public:
  explicit Client(World& world) : Process(world.environment, "client"), world_(world) {}

  // These three leave out a key whose earlier operation has not been answered, since the outcome
  // would then depend on an order that nobody knows. Several keys go as one page.
  void put(std::vector<std::string> keys, std::uint64_t size, std::uint32_t copies = 1);
  void remove(std::vector<std::string> keys);
  // Asks where the keys are, and checks the answer.
  void locate(std::vector<std::string> keys);

  void drain(const std::string& worker, std::optional<Duration> within);
  void cancel(const std::string& worker);
  void scale(std::uint32_t machines);
  void list(std::function<void(std::vector<ListedObject>)> then);

 private:
  struct Put {
    // Their versions are 0 until they are placed.
    std::vector<ObjectInfo> objects;
    bool is_given_up = false;
  };

  using OnAnswer = std::function<void(Socket&, control::Message)>;

  // `on_answer` gets every answer on the connection, and is not called if there is none.
  void call(control::Message request, OnAnswer on_answer);
  void keep_alive(Socket& socket, int times);
  // Returns whether any key is left.
  bool open(std::vector<std::string>& keys);
  void store(Socket& socket, const std::shared_ptr<Put>& put, std::vector<Endpoint> addresses);
  void end_put(const Put& put, const control::Message& answer);
  void acknowledge(const ObjectInfo& object);

  World& world_;
  // The keys with an operation that has not been answered.
  std::set<std::string> open_;
};

}  // namespace sluice::simulation
