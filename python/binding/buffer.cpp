#include "python/binding/buffer.h"

#include <string_view>

namespace sluice::python {
namespace {

// In a struct format, "O" is a Python object, and a field's name stands between colons.
bool names_objects(std::string_view format) {
  bool in_name = false;
  for (const char code : format) {
    if (code == ':') in_name = !in_name;
    if (code == 'O' && !in_name) return true;
  }
  return false;
}

// Fills `view`, and returns whether its items are or contain Python objects.
bool export_view(nb::handle object, Py_buffer& view) {
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_FULL_RO) == 0) {
    return view.format != nullptr && names_objects(view.format);
  }
  // NumPy has no format for some types, such as datetime64, but exports their bytes without one.
  PyErr_Clear();
  if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_INDIRECT) != 0) throw nb::python_error();
  return nb::getattr(nb::getattr(object, "dtype", nb::none()), "hasobject", nb::none()).is(Py_True);
}

}  // namespace

Buffer::Buffer(nb::handle object, Access access) {
  const auto refuse = [object](const char* why) {
    nb::raise_type_error("this %s %s", nb::inst_name(object).c_str(), why);
  };
  Py_buffer& view = export_.view;
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    refuse("is no buffer: give bytes, an array or the like");
  }
  if (export_view(object, view)) {
    refuse("holds pointers to Python objects, which mean nothing elsewhere: serialise it first");
  }
  bytes_ = {static_cast<std::byte*>(view.buf), static_cast<std::size_t>(view.len)};
  const bool is_contiguous = PyBuffer_IsContiguous(&view, 'C') != 0;
  if (access == Access::write) {
    if (view.readonly != 0) refuse("is read-only, so it cannot be filled");
    if (!is_contiguous) refuse("is not C-contiguous, so it cannot be filled");
  } else if (!is_contiguous) {
    copy_in_c_order();
  }
}

void Buffer::copy_in_c_order() {
  // Python needs some format here, but copies by the size of an item alone.
  char any_format[] = "B";
  Py_buffer items = export_.view;
  items.format = any_format;
  copy_ = std::make_unique_for_overwrite<std::byte[]>(bytes_.size());
  bytes_ = {copy_.get(), bytes_.size()};
  if (PyBuffer_ToContiguous(copy_.get(), &items, items.len, 'C') != 0) throw nb::python_error();
}

}  // namespace sluice::python
