#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "python/binding/binding.h"

namespace sluice::python {

// The bytes of a Python buffer, in C order. Any thread may use them; making and ending it need the
// GIL. The constructor raises TypeError for what is no buffer, or holds Python objects.
class Buffer {
 public:
  enum class Access {
    read,   // a buffer that is not C-contiguous is copied
    write,  // a buffer that is not C-contiguous, or is read-only, is refused
  };

  explicit Buffer(nb::handle object, Access access = Access::read);

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  // It needs Access::write.
  [[nodiscard]] std::span<std::byte> writable_bytes() const { return bytes_; }

 private:
  struct Export {
    Export() = default;
    ~Export() { PyBuffer_Release(&view); }
    Export(const Export&) = delete;
    Export& operator=(const Export&) = delete;

    Py_buffer view{};
  };

  void copy_in_c_order();

  Export export_;
  std::unique_ptr<std::byte[]> copy_;
  std::span<std::byte> bytes_;
};

}  // namespace sluice::python
