// A program that embeds a fleet with a bucket, through the public headers alone. It parks one
// object, and prints where that is and what it reads back.

#include <iostream>
#include <string>

#include "sluice/client.h"
#include "sluice/coordinator.h"
#include "sluice/worker.h"

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  if (argc != 2) return 2;
  const sluice::Coordinator coordinator({.policy = {.hold = sluice::Hold::none}});
  const sluice::Worker bucket(
      {.name = "bucket", .coordinator = coordinator.endpoint(), .park_url = argv[1]});
  sluice::Worker worker({.name = "a", .memory = 1000, .coordinator = coordinator.endpoint()});
  sluice::Client client(coordinator.endpoint());
  client.put("key", std::as_bytes(std::span(std::string_view("value"))));
  worker.drain(30s);
  if (worker.wait_for(30s) != sluice::WorkerExit::released) return 1;
  const std::vector<std::byte> value = client.get("key");
  std::cout << client.list().at(0).workers.at(0) << ' '
            << std::string(reinterpret_cast<const char*>(value.data()), value.size()) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
