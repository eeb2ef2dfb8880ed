#include "sluice/client.h"

#include <deque>
#include <memory>
#include <mutex>

#include <nanobind/stl/pair.h>
#include <unistd.h>

#include "base/units.h"
#include "base/vocabulary.h"
#include "python/binding/buffer.h"
#include "python/binding/keys.h"
#include "transfer/client/drain_wait.h"
#include "transfer/rpc/status_json.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

// A Client that Python's threads may share. Its calls are made without the GIL.
class SharedClient {
 public:
  SharedClient(const std::string& address, const std::string& secret,
               std::optional<Duration> timeout)
      : client_(std::make_unique<Client>(parse_endpoint(address, kDefaultCoordinatorPort),
                                         Security{secret}, timeout)) {}

  // A forked child shares the parent's sockets and lacks its threads, so it leaves the client
  // alone.
  ~SharedClient() {
    if (is_in_child()) std::ignore = client_.release();
  }

  template <typename Call>
  auto with(Call call) {
    if (is_in_child()) {
      throw Error(Errc::invalid_argument, "a forked child needs a client of its own");
    }
    const GilRelease unlocked;
    const std::scoped_lock lock(mutex_);
    if (!client_) throw Error(Errc::invalid_argument, "the client is closed");
    return call(*client_);
  }

  void close() {
    if (is_in_child()) return;
    const std::scoped_lock lock(mutex_);
    client_.reset();
  }

 private:
  [[nodiscard]] bool is_in_child() const { return getpid() != creator_; }

  pid_t creator_ = getpid();
  std::mutex mutex_;
  std::unique_ptr<Client> client_;
};

template <typename Result, typename... Args>
auto shared(Result (Client::*method)(Args...)) {
  return [method](SharedClient& self, Args... args) {
    return self.with([&](Client& client) { return (client.*method)(args...); });
  };
}

void put(SharedClient& self, nb::handle name, nb::handle data, const std::string& worker,
         std::optional<Duration> recompute, std::uint32_t copies) {
  const std::string key = key_from_python(name);
  const Buffer buffer(data);
  self.with([&](Client& client) { client.put(key, buffer.bytes(), {worker, recompute, copies}); });
}

nb::bytes get(SharedClient& self, nb::handle name) {
  const std::string key = key_from_python(name);
  const auto bytes = self.with([&](Client& client) { return client.get(key); });
  return nb::bytes(bytes.data(), bytes.size());
}

bool remove(SharedClient& self, nb::handle name) {
  const std::string key = key_from_python(name);
  return self.with([&](Client& client) { return client.remove(key); });
}

std::size_t get_into(SharedClient& self, nb::handle name, nb::handle into) {
  const std::string key = key_from_python(name);
  const Buffer buffer(into, Buffer::Access::write);
  return self.with([&](Client& client) { return client.get_into(key, buffer.writable_bytes()); });
}

std::vector<std::string> keys_from_python(const nb::list& names) {
  std::vector<std::string> keys;
  keys.reserve(names.size());
  for (const nb::handle name : names) keys.push_back(key_from_python(name));
  return keys;
}

void put_many(SharedClient& self, const nb::list& pairs, const std::string& worker,
              std::optional<Duration> recompute, std::uint32_t copies) {
  std::deque<Buffer> buffers;
  std::vector<PutItem> items;
  items.reserve(pairs.size());
  for (const nb::handle item : pairs) {
    std::pair<nb::object, nb::object> pair;
    if (nb::isinstance<nb::str>(item) || !nb::try_cast(item, pair)) {
      nb::raise_type_error("an item must be a pair (key, data), not %s",
                           nb::inst_name(item).c_str());
    }
    items.push_back({key_from_python(pair.first), buffers.emplace_back(pair.second).bytes()});
  }
  self.with([&](Client& client) { client.put_many(items, {worker, recompute, copies}); });
}

nb::list get_many(SharedClient& self, const nb::list& names) {
  const std::vector<std::string> keys = keys_from_python(names);
  std::vector<std::optional<std::vector<std::byte>>> objects(keys.size());
  // Each object is freed once it is converted, so that the batch is never in memory twice.
  const auto take_results = [&objects] {
    nb::list results;
    for (auto& object : objects) {
      results.append(object ? nb::object(nb::bytes(object->data(), object->size())) : nb::none());
      object.reset();
    }
    return results;
  };
  try {
    self.with([&](Client& client) {
      client.get_many(keys, [&](std::size_t index, std::vector<std::byte> bytes) {
        objects[index] = std::move(bytes);
      });
    });
  } catch (const BatchError& error) {
    const nb::object raised = to_python(error);
    raised.attr("results") = take_results();
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
    throw nb::python_error();
  }
  return take_results();
}

std::vector<bool> remove_many(SharedClient& self, const nb::list& names) {
  const std::vector<std::string> keys = keys_from_python(names);
  return self.with([&](Client& client) { return client.remove_many(keys); });
}

nb::tuple locate(SharedClient& self, nb::handle name) {
  const std::string key = key_from_python(name);
  const auto [state, object, workers] =
      self.with([&](Client& client) { return client.locate(key); });
  if (state == ObjectLocation::State::stored) {
    return nb::make_tuple("stored", info_to_python(object), workers);
  }
  return nb::make_tuple(state == ObjectLocation::State::lost ? "lost" : "absent", nb::none(),
                        workers);
}

nb::list list(SharedClient& self, nb::handle prefix, nb::handle after,
              std::optional<std::size_t> limit) {
  const ListOptions options{key_from_python(prefix), key_from_python(after),
                            limit.value_or(SIZE_MAX)};
  nb::list objects;
  for (const auto& [object, workers] :
       self.with([&](Client& client) { return client.list(options); })) {
    objects.append(nb::make_tuple(key_to_python(object.key), object.version, object.size,
                                  object.recompute, workers));
  }
  return objects;
}

bool wait_for_drain(SharedClient& self, transfer::DrainWait& wait, Duration at_most) {
  return self.with([&](Client& client) {
    return wait.wait_until(client, std::chrono::steady_clock::now() + at_most);
  });
}

}  // namespace

void bind_client(nb::module_& module) {
  nb::class_<transfer::DrainWait>(module, "DrainWait")
      .def(nb::init<DrainId>())
      .def("report_json",
           [](const transfer::DrainWait& wait) { return control::report_to_json(wait.report()); });

  nb::class_<SharedClient>(module, "Client")
      .def(nb::init<const std::string&, const std::string&, std::optional<Duration>>(), "address"_a,
           "secret"_a, "timeout"_a.none(), WithoutGil())
      .def("set_timeout", shared(&Client::set_timeout), "timeout"_a.none())
      .def("put", put, "key"_a.none(), "data"_a.none(), "worker"_a, "recompute"_a.none(),
           "copies"_a)
      .def("get", get, "key"_a.none())
      .def("get_into", get_into, "key"_a.none(), "buffer"_a.none())
      .def("remove", remove, "key"_a.none())
      .def("put_many", put_many, "items"_a, "worker"_a, "recompute"_a.none(), "copies"_a)
      .def("get_many", get_many)
      .def("remove_many", remove_many)
      .def("locate", locate, "key"_a.none())
      .def("list", list, "prefix"_a.none(), "after"_a.none(), "limit"_a.none())
      .def("wait_for_drain", wait_for_drain)
      .def("drain", shared(&Client::drain), "workers"_a, "within"_a.none())
      .def("cancel", shared(&Client::cancel))
      .def("expect", shared(&Client::expect))
      .def("scale", shared(&Client::scale))
      .def("demand", shared(&Client::demand))
      .def("why", shared(&Client::why))
      .def("losses_json",
           [](SharedClient& self) {
             return self.with(
                 [](Client& client) { return control::losses_to_json(client.losses()); });
           })
      .def("forget_losses", shared(&Client::forget_losses))
      .def("status_json",
           [](SharedClient& self) {
             return self.with([](Client& client) { return to_json(client.status()); });
           })
      .def("report_json",
           [](SharedClient& self, DrainId drain) {
             return self.with(
                 [&](Client& client) { return control::report_to_json(client.report(drain)); });
           })
      .def("close", &SharedClient::close, WithoutGil());
}

}  // namespace sluice::python
