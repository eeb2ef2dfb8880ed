#include "tests/simulation/client.h"

#include <set>
#include <utility>

namespace sluice::simulation {
namespace {

constexpr Duration kAliveEvery = 3s;
// A call is given up after so many heartbeats.
constexpr int kMostHeartbeats = 7;

bool is_done(const control::Message& answer) {
  return std::holds_alternative<control::Done>(answer);
}

}  // namespace

void Client::put(const std::string& key, std::uint64_t size, std::uint32_t copies) {
  if (!open_.try_emplace(key, ObjectInfo{key, 0, size, {}, copies}).second) return;
  world_.environment.trace(machine(), "puts {} x{}", key, copies);
  world_.history.unwanted(key);
  call(control::BeginPut{key, size, {}, {}, copies}, [this, key](Socket& socket,
                                                                 const control::Message& answer) {
    if (const auto* placement = std::get_if<control::Placement>(&answer)) {
      open_.at(key).version = placement->version;
      std::vector addresses{placement->address};
      if (placement->second) addresses.push_back(*placement->second);
      return store(socket, open_.at(key), std::move(addresses));
    }
    const ObjectInfo object = open_.extract(key).mapped();
    if (is_done(answer) && object.version != 0) {
      std::set<std::string> machines;
      for (const auto& [holder, since] : world_.history.objects().at(object.version).ever_held_by) {
        machines.insert(holder->process.machine());
      }
      require(machines.size() >= object.copies, "the put of {} has returned too soon", key);
      world_.history.acknowledged(object);
    }
    socket.close();
  });
}

void Client::store(Socket& socket, const ObjectInfo& object, std::vector<Endpoint> addresses) {
  if (addresses.empty()) return socket.send({1, control::EndPut{object.version, true}});
  WorkerProcess& worker = world_.worker_at(addresses.back());
  addresses.pop_back();
  if (worker.is_running() && world_.network.can_reach(machine(), worker.machine()) &&
      worker.write(object,
                   [this, &socket, object, addresses] { store(socket, object, addresses); })) {
    return;
  }
  socket.send({1, control::EndPut{object.version, false}});
  open_.at(object.key).version = 0;
}

void Client::remove(const std::string& key) {
  if (!open_.try_emplace(key).second) return;
  world_.environment.trace(machine(), "removes {}", key);
  world_.history.unwanted(key);
  call(control::Remove{key},
       [this, key, asked_at = world_.now()](Socket& socket, const control::Message& answer) {
         open_.erase(key);
         if (is_done(answer)) world_.history.removed(key, asked_at);
         socket.close();
       });
}

void Client::locate(const std::string& key) {
  if (!open_.try_emplace(key).second) return;
  call(control::Locate{key}, [this, key](Socket& socket, const control::Message& answer) {
    open_.erase(key);
    const auto* location = std::get_if<control::Location>(&answer);
    if (location != nullptr) world_.invariants.check_read(key, location->version);
    socket.close();
  });
}

void Client::drain(const std::string& worker, std::optional<Duration> within) {
  world_.environment.trace(machine(), "drains {}", worker);
  world_.history.asked_to_leave(worker);
  call(control::Drain{{worker}, within}, [this, worker](Socket& socket, const control::Message&) {
    // A later Cancel may have overtaken this request.
    world_.history.asked_to_leave(worker);
    socket.close();
  });
}

void Client::cancel(const std::string& worker) {
  world_.environment.trace(machine(), "cancels the drain of {}", worker);
  call(control::Cancel{worker},
       [this, worker, asked_at = world_.now()](Socket& socket, const control::Message& answer) {
         if (is_done(answer)) world_.history.promised_to_stay(worker, asked_at);
         socket.close();
       });
}

void Client::scale(std::uint32_t machines) {
  world_.environment.trace(machine(), "scales to {}", machines);
  call(control::Scale{machines}, [](Socket& socket, const control::Message&) { socket.close(); });
}

void Client::list(std::function<void(std::vector<ListedObject>)> then) {
  call(control::List{}, [then = std::move(then)](Socket& socket, control::Message answer) {
    then(std::get<control::Listing>(std::move(answer)).objects);
    socket.close();
  });
}

void Client::call(control::Message request, OnAnswer on_answer) {
  world_.network.connect(
      *this, [this, request = std::move(request), then = std::move(on_answer)](Socket* socket) {
        if (socket == nullptr) return;
        socket->start({[socket, then](control::Envelope envelope, TimePoint /*sent_at*/) {
                         if (envelope.request != 0) then(*socket, std::move(envelope.message));
                       },
                       [] {}});
        socket->send({1, request});
        keep_alive(*socket, kMostHeartbeats);
      });
}

void Client::keep_alive(Socket& socket, int times) {
  if (times == 0 || !socket.is_open()) return socket.close();
  after(kAliveEvery, [this, &socket, times] {
    socket.send({0, control::Alive{}});
    keep_alive(socket, times - 1);
  });
}

}  // namespace sluice::simulation
