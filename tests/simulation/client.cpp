#include "tests/simulation/client.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/format.h>

namespace sluice::simulation {
namespace {

constexpr Duration kAliveEvery = 3s;
// A call is given up after so many heartbeats.
constexpr int kMostHeartbeats = 7;

bool is_done(const control::Message& answer) {
  return std::holds_alternative<control::Done>(answer);
}

control::Message begin_put(const std::vector<std::string>& keys, std::uint64_t size,
                           std::uint32_t copies) {
  if (keys.size() == 1) {
    control::BeginPut put{.key = keys.front(), .size = size, .copies = copies};
    if (size <= control::kMaxRelayedBytes) put.value.emplace(size, 'v');
    return put;
  }
  control::BeginPutMany page{.copies = copies};
  for (const std::string& key : keys) page.items.push_back({key, size});
  return page;
}

}  // namespace

bool Client::open(std::vector<std::string>& keys) {
  std::erase_if(keys, [this](const std::string& key) { return !open_.insert(key).second; });
  return !keys.empty();
}

void Client::put(std::vector<std::string> keys, std::uint64_t size, std::uint32_t copies) {
  if (!open(keys)) return;
  world_.environment.trace(machine(), "puts {} x{}", fmt::to_string(fmt::join(keys, " ")), copies);
  const auto put = std::make_shared<Put>();
  for (const std::string& key : keys) {
    world_.history.unwanted(key);
    put->objects.push_back({key, 0, size, {}, copies});
  }
  call(begin_put(keys, size, copies), [this, put](Socket& socket, const control::Message& answer) {
    const auto* placement = std::get_if<control::Placement>(&answer);
    if (placement == nullptr) {
      end_put(*put, answer);
      return socket.close();
    }
    std::uint64_t version = placement->version;
    for (ObjectInfo& object : put->objects) object.version = version++;
    std::vector addresses{placement->address};
    if (placement->second) addresses.push_back(*placement->second);
    store(socket, put, std::move(addresses));
  });
}

void Client::store(Socket& socket, const std::shared_ptr<Put>& put,
                   std::vector<Endpoint> addresses) {
  if (addresses.empty() || put->is_given_up) {
    return socket.send({1, control::EndPut{put->objects.front().version, !put->is_given_up}});
  }
  WorkerProcess& worker = world_.worker_at(addresses.back());
  addresses.pop_back();
  const bool is_reachable =
      worker.is_running() && world_.network.can_reach(machine(), worker.machine());
  // As in the transfer engine, an object without room does not stop the others.
  const auto under_way = std::make_shared<std::size_t>(1);
  const auto on_written = [this, &socket, put, addresses, under_way] {
    if (--*under_way == 0) store(socket, put, addresses);
  };
  for (const ObjectInfo& object : put->objects) {
    if (is_reachable && worker.write(object, on_written)) {
      ++*under_way;
    } else {
      put->is_given_up = true;
    }
  }
  on_written();
}

void Client::end_put(const Put& put, const control::Message& answer) {
  const auto* stored = std::get_if<control::Outcomes>(&answer);
  for (std::size_t i = 0; i < put.objects.size(); ++i) {
    open_.erase(put.objects[i].key);
    if (stored != nullptr ? stored->items.at(i) : is_done(answer) && !put.is_given_up) {
      acknowledge(put.objects[i]);
    }
  }
}

// The writer of a relayed value is not told its version, which is the key's latest.
void Client::acknowledge(const ObjectInfo& object) {
  const auto newest_first = world_.history.objects() | std::views::values | std::views::reverse;
  const auto made = std::ranges::find_if(newest_first, [&](const ObjectHistory& one) {
    return one.info.key == object.key &&
           (object.version == 0 || one.info.version == object.version);
  });
  require(made != newest_first.end(), "the put of {} has returned with no copy", object.key);
  std::set<std::string> machines;
  for (const auto& [holder, since] : (*made).ever_held_by)
    machines.insert(holder->process.machine());
  require(machines.size() >= object.copies, "the put of {} has returned too soon", object.key);
  world_.history.acknowledged((*made).info);
}

void Client::remove(std::vector<std::string> keys) {
  if (!open(keys)) return;
  world_.environment.trace(machine(), "removes {}", fmt::to_string(fmt::join(keys, " ")));
  for (const std::string& key : keys) world_.history.unwanted(key);
  call(keys.size() == 1 ? control::Message(control::Remove{keys.front()})
                        : control::RemoveMany{keys},
       [this, keys, asked_at = world_.now()](Socket& socket, const control::Message& answer) {
         const auto* existed = std::get_if<control::Outcomes>(&answer);
         for (std::size_t i = 0; i < keys.size(); ++i) {
           open_.erase(keys[i]);
           if (existed != nullptr ? existed->items.at(i) : is_done(answer)) {
             world_.history.removed(keys[i], asked_at);
           }
         }
         socket.close();
       });
}

void Client::locate(std::vector<std::string> keys) {
  if (!open(keys)) return;
  call(keys.size() == 1 ? control::Message(control::Locate{keys.front()})
                        : control::LocateMany{keys},
       [this, keys](Socket& socket, const control::Message& answer) {
         const auto* one = std::get_if<control::Location>(&answer);
         const auto* many = std::get_if<control::Locations>(&answer);
         for (std::size_t i = 0; i < keys.size(); ++i) {
           open_.erase(keys[i]);
           if (one != nullptr) world_.invariants.check_read(keys[i], one->version);
           if (many != nullptr && many->items.at(i).state == ObjectLocation::State::stored) {
             world_.invariants.check_read(keys[i], many->items[i].version);
           }
         }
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
