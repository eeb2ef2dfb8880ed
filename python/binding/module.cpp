#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "base/format.h"
#include "base/units.h"
#include "python/binding/binding.h"
#include "sluice/error.h"
#include "worker/store/disk/disk_rate.h"

namespace sluice::python {
namespace {

const char* name_of(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
      return "invalid_argument";
    case Errc::not_found:
      return "not_found";
    case Errc::no_room:
      return "no_room";
    case Errc::refused:
      return "refused";
    case Errc::unreachable:
      return "unreachable";
    case Errc::protocol:
      return "protocol";
    case Errc::corrupt:
      return "corrupt";
    case Errc::timed_out:
      return "timed_out";
    case Errc::cancelled:
      return "cancelled";
    default:
      return "io";
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object raised = to_python(error);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

nb::object to_python(const Error& error) {
  const auto* batch = dynamic_cast<const BatchError*>(&error);
  const nb::object type =
      nb::module_::import_("sluice._error").attr(batch ? "BatchError" : "Error");
  nb::object raised = type(lenient_str(error.what()), name_of(error.code()));
  raised.attr("is_lost") = error.is_lost();
  if (batch != nullptr) {
    const nb::dict failures;
    for (const auto& [index, failure] : batch->failures()) {
      failures[nb::int_(index)] = to_python(failure);
    }
    raised.attr("failures") = failures;
  }
  return raised;
}

}  // namespace sluice::python

NB_MODULE(_native, module) {
  using namespace sluice::python;
  // Engines such as Dask keep objects alive past the interpreter's end, which is no leak of ours.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("parse_bool", sluice::parse_bool);
  module.def("parse_size", sluice::parse_size);
  module.def("parse_duration", sluice::parse_duration);
  module.def("format_size", sluice::format_size);
  module.def("format_duration", sluice::format_duration);
  module.def("measure_disk_rate", sluice::parking::measure_disk_rate, WithoutGil());
  module.def("leak", [](nb::handle object) { object.inc_ref(); });
  bind_mailbox(module);
  bind_ledger(module);
  bind_core(module);
  bind_watcher(module);
  bind_engine(module);
  bind_bucket(module);
  bind_monitor(module);
  bind_coordinator(module);
  bind_client(module);
  bind_memory(module);
  bind_store(module);
  bind_task(module);
  bind_worker(module);
}
