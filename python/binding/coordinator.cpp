#include "sluice/coordinator.h"

#include "base/format.h"
#include "base/secrets.h"
#include "base/settings.h"
#include "base/units.h"
#include "coordinator/monitor/monitor.h"
#include "python/binding/mailbox.h"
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
                   const std::optional<std::string>& http, const FleetOptions& fleet,
                   const std::optional<ProviderOptions>& provider,
                   const std::string& http_token_file, const std::string& http_cert_file,
                   const std::string& http_key_file) {
  Server server(std::move(mailbox));
  Mailbox& box = server.mailbox();
  server.start(CoordinatorOptions{
      .listen = parse_endpoint(listen, kDefaultCoordinatorPort),
      .security = {secret, insecure},
      .policy = read_settings(policy_settings(), policy),
      .machine_id = machine_id,
      .state_dir = state_dir,
      .fleet = fleet,
      .provider = provider,
      .log = box.log_sink(),
      .on_report =
          [&box](const DrainReport& report) {
            box.post_message(Reported{control::report_to_json(report)});
          },
      .on_lost_tasks = [&box](const LostTasks& tasks) { box.post_message(tasks); },
      .on_decision = box.decision_sink(),
      .http = http ? std::optional(parse_endpoint(*http, monitor::kDefaultPort)) : std::nullopt,
      .http_token_file = http_token_file,
      .http_cert_file = http_cert_file,
      .http_key_file = http_key_file,
  });
  new (self) Server(std::move(server));
}

}  // namespace

void bind_coordinator(nb::module_& module) {
  module.def("warning_if_short", [](const std::string& secret) {
    return warning_if_short(Credential::secret, secret);
  });
  nb::class_<Reported>(module, "Reported").def_ro("json", &Reported::json);

  nb::enum_<ProviderKind>(module, "ProviderKind")
      .value("local", ProviderKind::local)
      .value("command", ProviderKind::command);
  nb::class_<ProviderOptions>(module, "ProviderOptions")
      .def(nb::init<>())
      .def_rw("kind", &ProviderOptions::kind)
      .def_rw("launch", &ProviderOptions::launch)
      .def_rw("terminate", &ProviderOptions::terminate)
      .def_rw("list", &ProviderOptions::list)
      .def_rw("timeout", &ProviderOptions::timeout);

  nb::class_<Server>(module, "Coordinator")
      .def("__init__", create_server, "mailbox"_a, "listen"_a, "secret"_a, "insecure"_a, "policy"_a,
           "machine_id"_a, "state_dir"_a, "http"_a.none(), "fleet"_a, "provider"_a.none(),
           "http_token_file"_a = "", "http_cert_file"_a = "", "http_key_file"_a = "")
      .def_prop_ro("address",
                   [](const Server& self) { return format_endpoint(self.get()->endpoint()); })
      .def(
          "page_url",
          [](const Server& self, bool is_https) {
            const auto address = self.get()->http_endpoint();
            return address ? std::optional(monitor::url_of(*address, is_https)) : std::nullopt;
          },
          "is_https"_a)
      .def("close", &Server::close);
}

}  // namespace sluice::python
