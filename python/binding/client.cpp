#include "sluice/client.h"

#include <mutex>

#include "base/units.h"
#include "base/vocabulary.h"
#include "python/binding/buffer.h"
#include "python/binding/keys.h"
#include "transfer/rpc/status_json.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

// A Client that Python's threads may share. Its calls are made without the GIL.
class SharedClient {
 public:
  SharedClient(const std::string& address, const std::string& secret)
      : client_(std::in_place, parse_endpoint(address, kDefaultCoordinatorPort), Security{secret}) {
  }

  template <typename Call>
  auto with(Call call) {
    const GilRelease unlocked;
    const std::scoped_lock lock(mutex_);
    if (!client_) throw Error(Errc::invalid_argument, "the client is closed");
    return call(*client_);
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    client_.reset();
  }

 private:
  std::mutex mutex_;
  std::optional<Client> client_;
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

nb::list list(SharedClient& self) {
  nb::list objects;
  for (const auto& [object, workers] : self.with([](Client& client) { return client.list(); })) {
    objects.append(nb::make_tuple(key_to_python(object.key), object.version, object.size,
                                  object.recompute, workers));
  }
  return objects;
}

}  // namespace

void bind_client(nb::module_& module) {
  nb::class_<SharedClient>(module, "Client")
      .def(nb::init<const std::string&, const std::string&>(), WithoutGil())
      .def("put", put, "key"_a.none(), "data"_a.none(), "worker"_a, "recompute"_a.none(),
           "copies"_a)
      .def("get", get)
      .def("remove", remove)
      .def("list", list)
      .def("drain", shared(&Client::drain), "workers"_a, "within"_a.none())
      .def("cancel", shared(&Client::cancel))
      .def("expect", shared(&Client::expect))
      .def("scale", shared(&Client::scale))
      .def("demand", shared(&Client::demand))
      .def("why", shared(&Client::why))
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
