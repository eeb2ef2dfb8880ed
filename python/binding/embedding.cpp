#include <mutex>

#include "base/format.h"
#include "base/settings.h"
#include "base/units.h"
#include "coordinator/monitor/monitor.h"
#include "python/binding/buffer.h"
#include "python/binding/mailbox.h"
#include "sluice/client.h"
#include "sluice/coordinator.h"
#include "transfer/rpc/status_json.h"

namespace sluice::python {
namespace {

using namespace nb::literals;
using Server = Running<Coordinator>;

struct Reported {
  std::string json;
};

void create_server(Server* self, std::shared_ptr<Mailbox> mailbox, const std::string& listen,
                   const std::string& secret, bool insecure, const NamedTexts& policy,
                   const std::string& machine_id, const std::string& state_dir,
                   const std::optional<std::string>& http) {
  Server server(std::move(mailbox));
  server.start(CoordinatorOptions{
      .listen = parse_endpoint(listen, kDefaultCoordinatorPort),
      .security = {secret, insecure},
      .policy = read_settings(policy_settings(), policy),
      .machine_id = machine_id,
      .state_dir = state_dir,
      .log = server.mailbox().log_sink(),
      .on_report =
          [&box = server.mailbox()](const DrainReport& report) {
            box.post_message(Reported{control::report_to_json(report)});
          },
      .on_decision = server.mailbox().decision_sink(),
      .http = http ? std::optional(parse_endpoint(*http, monitor::kDefaultPort)) : std::nullopt,
  });
  new (self) Server(std::move(server));
}

// A Client that Python's threads may share. Its calls are made without the GIL.
class SharedClient {
 public:
  SharedClient(const std::string& address, const std::string& secret)
      : client_(std::in_place, parse_endpoint(address, kDefaultCoordinatorPort), Security{secret}) {
  }

  template <typename Call>
  auto with(Call call) {
    const nb::gil_scoped_release unlocked;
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

void put(SharedClient& self, const std::string& key, nb::handle data, const std::string& worker,
         std::optional<Duration> recompute, std::uint32_t copies) {
  const Buffer buffer(data);
  self.with([&](Client& client) { client.put(key, buffer.bytes(), {worker, recompute, copies}); });
}

nb::bytes get(SharedClient& self, const std::string& key) {
  const auto bytes = self.with([&](Client& client) { return client.get(key); });
  return nb::bytes(bytes.data(), bytes.size());
}

nb::list list(SharedClient& self) {
  nb::list objects;
  for (const auto& [object, workers] : self.with([](Client& client) { return client.list(); })) {
    objects.append(nb::make_tuple(lenient_str(object.key), object.version, object.size,
                                  object.recompute, workers));
  }
  return objects;
}

}  // namespace

void bind_embedding(nb::module_& module) {
  nb::class_<Reported>(module, "Reported").def_ro("json", &Reported::json);

  nb::class_<Server>(module, "Coordinator")
      .def("__init__", create_server, "mailbox"_a, "listen"_a, "secret"_a, "insecure"_a, "policy"_a,
           "machine_id"_a, "state_dir"_a, "http"_a.none())
      .def_prop_ro("address",
                   [](const Server& self) { return format_endpoint(self.get()->endpoint()); })
      .def_prop_ro("page",
                   [](const Server& self) {
                     const auto address = self.get()->http_endpoint();
                     return address ? std::optional(monitor::url_of(*address)) : std::nullopt;
                   })
      .def("close", &Server::close);

  nb::class_<SharedClient>(module, "Client")
      .def(nb::init<const std::string&, const std::string&>(), WithoutGil())
      .def("put", put, "key"_a, "data"_a, "worker"_a, "recompute"_a.none(), "copies"_a)
      .def("get", get)
      .def("remove", shared(&Client::remove))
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
