#pragma once

#include <string_view>

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/binding/casters.h"
#include "python/binding/gil.h"
#include "sluice/error.h"

// What the parts of the extension share. Its types are written down in python/sluice/_native.pyi.
namespace sluice::python {

namespace nb = nanobind;

void bind_mailbox(nb::module_& module);
void bind_ledger(nb::module_& module);
void bind_core(nb::module_& module);
void bind_watcher(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_bucket(nb::module_& module);
void bind_monitor(nb::module_& module);
void bind_coordinator(nb::module_& module);
void bind_client(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_store(nb::module_& module);
void bind_task(nb::module_& module);
void bind_worker(nb::module_& module);

// An instance of sluice.Error.
[[nodiscard]] nb::object to_python(const Error& error);

// For text that came from outside, and may not be UTF-8.
[[nodiscard]] inline nb::str lenient_str(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

}  // namespace sluice::python
