#include "coordinator/monitor/monitor.h"

#include "base/units.h"
#include "coordinator/core/core.h"
#include "python/binding/mailbox.h"

namespace sluice::python {
namespace {

using namespace nb::literals;
using Monitor = Running<monitor::Monitor>;

void create_monitor(Monitor* self, std::shared_ptr<Mailbox> mailbox, const std::string& address,
                    const std::string& secret) {
  Monitor running(std::move(mailbox));
  Mailbox& box = running.mailbox();
  running.start(parse_endpoint(address, monitor::kDefaultPort), Security{secret},
                Logger(box.log_sink()),
                [&box](monitor::Monitor& /*asker*/) { box.post([] { return nb::none(); }); });
  new (self) Monitor(std::move(running));
}

}  // namespace

void bind_monitor(nb::module_& module) {
  nb::class_<Monitor>(module, "Monitor")
      .def("__init__", create_monitor, "mailbox"_a, "address"_a, "secret"_a)
      .def_prop_ro("page",
                   [](const Monitor& self) { return monitor::url_of(self.get()->endpoint()); })
      .def(
          "publish",
          [](const Monitor& self, const core::Core& core) { self.get()->publish(core.status()); },
          "core"_a)
      .def("close", &Monitor::close);
}

}  // namespace sluice::python
