#pragma once

#include <string>
#include <string_view>

#include "python/binding/binding.h"

// A key is opaque bytes in C++, and a str in Python. Bytes that are not UTF-8 are spelled as they
// are in a file's name, with lone surrogates.
namespace sluice::python {

inline constexpr const char* kKeyErrors = "surrogateescape";

[[nodiscard]] inline nb::str key_to_python(std::string_view key) {
  PyObject* text =
      PyUnicode_DecodeUTF8(key.data(), static_cast<Py_ssize_t>(key.size()), kKeyErrors);
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

// The fields of a sluice.ObjectInfo.
[[nodiscard]] inline nb::tuple info_to_python(const ObjectInfo& object) {
  return nb::make_tuple(key_to_python(object.key), object.version, object.size, object.recompute,
                        object.copies, object.is_received);
}

[[nodiscard]] inline std::string key_from_python(nb::handle key) {
  if (!nb::isinstance<nb::str>(key)) {
    nb::raise_type_error("a key must be a str, not %s", nb::inst_name(key).c_str());
  }
  Py_ssize_t size = 0;
  if (const char* utf8 = PyUnicode_AsUTF8AndSize(key.ptr(), &size)) {
    return {utf8, static_cast<std::size_t>(size)};
  }
  PyErr_Clear();
  if (PyObject* encoded = PyUnicode_AsEncodedString(key.ptr(), "utf-8", kKeyErrors)) {
    const auto bytes = nb::steal<nb::bytes>(encoded);
    std::string spelled(bytes.c_str(), bytes.size());
    // Surrogates that spell valid UTF-8 would come back as another str.
    if (key_to_python(spelled).equal(key)) return spelled;
  }
  PyErr_Clear();
  throw Error(Errc::invalid_argument, std::string("the key ") + nb::repr(key).c_str() +
                                          " has surrogates that no bytes decode to");
}

}  // namespace sluice::python
