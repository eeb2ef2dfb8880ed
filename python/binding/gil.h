#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace sluice::python {

// Makes a call of Python's C API that may wait for the GIL. Before 3.14, an interpreter that is
// exiting ends a daemon thread there by unwinding it, which aborts the process at the first C++
// frame that may not throw. The thread is blocked instead, as later versions do by themselves.
template <typename Call>
auto block_if_exiting(Call call) noexcept {
  try {
    return call();
  } catch (...) {
    for (;;) ::pause();
  }
}

// Releases the GIL for its lifetime. Unlike nanobind's own, it is safe on a daemon thread.
class GilRelease {
 public:
  GilRelease() = default;
  ~GilRelease() { acquire(); }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  // Holds the GIL again while `call` runs, which must be on the same thread.
  template <typename Call>
  void with_gil(Call call) const {
    struct Release {
      ~Release() { PyEval_SaveThread(); }
    };
    acquire();
    const Release afterwards;
    call();
  }

 private:
  void acquire() const {
    block_if_exiting([this] { PyEval_RestoreThread(thread_); });
  }

  PyThreadState* thread_ = PyEval_SaveThread();
};

using WithoutGil = nanobind::call_guard<GilRelease>;

}  // namespace sluice::python
