#include "coordinator/monitor/monitor.h"

#include "base/units.h"
#include "coordinator/core/core.h"
#include "python/binding/mailbox.h"

namespace sluice::python {
namespace {

using namespace nb::literals;
using Monitor = Running<monitor::Monitor>;

void create_monitor(Monitor* self, std::shared_ptr<Mailbox> mailbox, const std::string& address,
                    const std::string& secret, const std::string& token_file,
                    const std::string& cert_file, const std::string& key_file) {
  Monitor running(std::move(mailbox));
  Mailbox& box = running.mailbox();
  running.start(monitor::Options{parse_endpoint(address, monitor::kDefaultPort),
                                 {secret},
                                 token_file,
                                 cert_file,
                                 key_file},
                Logger(box.log_sink()),
                [&box](monitor::Monitor& /*asker*/, monitor::Question question) {
                  box.post([question] { return nb::cast(question); });
                });
  new (self) Monitor(std::move(running));
}

}  // namespace

void bind_monitor(nb::module_& module) {
  nb::enum_<monitor::Question>(module, "Question")
      .value("status", monitor::Question::status)
      .value("losses", monitor::Question::losses);
  nb::class_<Monitor>(module, "Monitor")
      .def("__init__", create_monitor, "mailbox"_a, "address"_a, "secret"_a,
           "http_token_file"_a = "", "http_cert_file"_a = "", "http_key_file"_a = "")
      .def_prop_ro("page", [](const Monitor& self) { return self.get()->url(); })
      .def(
          "answer",
          [](const Monitor& self, monitor::Question question, const core::Core& core) {
            question == monitor::Question::status ? self.get()->publish(core.status())
                                                  : self.get()->publish(core.losses());
          },
          "question"_a, "core"_a)
      .def("close", &Monitor::close);
}

}  // namespace sluice::python
