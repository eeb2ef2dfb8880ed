#include "worker/notices/watcher.h"

#include "base/settings.h"
#include "python/binding/mailbox.h"
#include "worker/notices/settings.h"
#include "worker/notices/source.h"

namespace sluice::python {
namespace {

using namespace nb::literals;
using Watcher = Running<notices::Watcher>;

struct Withdrawn {
  std::string source;
};

struct Risk {
  bool at_risk = false;
};

struct SourceHealthChanged {
  std::string why;
};

struct Identified {
  std::string machine;
  Site site;
};

nb::list list_settings() {
  nb::list list;
  for (const auto& setting : notices::settings()) {
    list.append(nb::make_tuple(lenient_str(setting.name), lenient_str(setting.value_name),
                               lenient_str(setting.help)));
  }
  return list;
}

void create_watcher(Watcher* self, const NamedTexts& settings, std::shared_ptr<Mailbox> mailbox) {
  Watcher watcher(std::move(mailbox));
  watcher.start(read_settings(notices::settings(), settings), Logger(watcher.mailbox().log_sink()));
  new (self) Watcher(std::move(watcher));
}

std::string machine_id(const Watcher& self) {
  const auto watcher = self.get();
  const GilRelease unlocked;
  return watcher->machine_id();
}

Site site(const Watcher& self, const std::string& zone) {
  const auto watcher = self.get();
  const GilRelease unlocked;
  return watcher->site(zone);
}

void drained(const Watcher& self, const std::string& machine,
             const std::vector<std::string>& finished) {
  const auto watcher = self.get();
  const GilRelease unlocked;
  watcher->drained(machine, finished);
}

void start(const Watcher& self) {
  Mailbox& mailbox = self.mailbox();
  // The time that a notice waits in the mailbox is subtracted from its time left.
  const auto on_notice = [&mailbox](const Notice& notice) {
    mailbox.post([notice = notice, heard_at = TimePoint::clock::now()]() mutable {
      if (auto& left = notice.time_left) {
        left = std::max(Duration{}, *left - (TimePoint::clock::now() - heard_at));
      }
      return nb::cast(std::move(notice));
    });
  };
  self.get()->start({
      .on_notice = on_notice,
      .on_withdrawn =
          [&mailbox](const std::string& source) { mailbox.post_message(Withdrawn{source}); },
      .on_risk = [&mailbox](bool at_risk) { mailbox.post_message(Risk{at_risk}); },
      .on_health =
          [&mailbox](const std::string& why) { mailbox.post_message(SourceHealthChanged{why}); },
      .on_identified = [&mailbox](
                           const std::string& machine,
                           const Site& place) { mailbox.post_message(Identified{machine, place}); },
  });
}

}  // namespace

void bind_watcher(nb::module_& module) {
  nb::class_<Withdrawn>(module, "Withdrawn").def_ro("source", &Withdrawn::source);
  nb::class_<Risk>(module, "Risk").def_ro("at_risk", &Risk::at_risk);
  nb::class_<SourceHealthChanged>(module, "SourceHealthChanged")
      .def_prop_ro("why",
                   [](const SourceHealthChanged& health) { return lenient_str(health.why); });
  nb::class_<Identified>(module, "Identified")
      .def_ro("machine", &Identified::machine)
      .def_ro("site", &Identified::site);
  module.attr("DEFAULT_GRACE") = notices::kDefaultGrace;
  module.def("notice_settings", list_settings);
  module.def("check_notice_settings", [](const NamedTexts& settings) {
    std::ignore = read_settings(notices::settings(), settings);
  });
  nb::class_<Watcher>(module, "Watcher")
      .def("__init__", create_watcher, "settings"_a, "mailbox"_a)
      .def("machine_id", machine_id)
      .def("site", site, "zone"_a)
      .def_prop_ro("grace", [](const Watcher& self) { return self.get()->grace(); })
      .def_prop_ro("sigterm_grace", [](const Watcher& self) { return self.get()->sigterm_grace(); })
      .def("start", start)
      .def("drained", drained, "machine"_a, "finished"_a)
      .def("close", &Watcher::close);
}

}  // namespace sluice::python
