#include "python/binding/task.h"

#include <condition_variable>

#include "python/binding/buffer.h"
#include "python/binding/keys.h"
#include "python/binding/memory.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

// Abandons a write whose memory Python can still change.
struct ViewEscaped {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

void fill_in_python(nb::handle fill, std::span<std::byte> bytes) {
  std::shared_ptr<const void> owner = CountingAllocator::retain(bytes);
  {
    const nb::object view = writable_view(bytes, owner);
    const nb::object result = nb::steal(block_if_exiting(
        [&] { return PyObject_CallFunctionObjArgs(fill.ptr(), view.ptr(), nullptr); }));
    if (!result) throw nb::python_error();
  }
  if (owner.use_count() > 1) throw ViewEscaped{bytes, std::move(owner)};
}

}  // namespace

SharedTask::SharedTask(Task task)
    : stop_(task.stop_token()), guarded_(std::make_shared<Guarded>(std::move(task))) {}

template <typename Call>
void SharedTask::with(Call call) {
  std::shared_ptr<Guarded> shared = guarded_;
  if (!shared) throw Error(Errc::invalid_argument, "the task has ended");
  const GilRelease unlocked;
  // If this is the last reference, the task ends before the GIL is taken again.
  const std::shared_ptr<Guarded> guarded = std::move(shared);
  const std::scoped_lock lock(guarded->mutex);
  call(guarded->task, unlocked);
}

void SharedTask::put(nb::handle key, nb::handle data, std::optional<Duration> recompute) {
  const std::string name = key_from_python(key);
  const Buffer buffer(data);
  with([&](Task& task, const GilRelease&) { task.put(name, buffer.bytes(), recompute); });
}

void SharedTask::write(nb::handle key, std::size_t size, nb::handle fill,
                       std::optional<Duration> recompute) {
  const std::string name = key_from_python(key);
  with([&](Task& task, const GilRelease& unlocked) {
    const auto fill_with_gil = [&](std::span<std::byte> bytes) {
      unlocked.with_gil([&] { fill_in_python(fill, bytes); });
    };
    try {
      task.write(name, size, fill_with_gil, recompute);
    } catch (const ViewEscaped& escaped) {
      // A stored object never changes, so the view keeps this memory and the store gets a copy.
      task.put(name, escaped.bytes, recompute);
    }
  });
}

bool SharedTask::wait_for_stop(Duration timeout) const {
  const GilRelease unlocked;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop_, timeout, [] { return false; });
  return stop_requested();
}

void SharedTask::end() {
  std::shared_ptr<Guarded> ending = std::move(guarded_);
  if (!ending) return;
  const GilRelease unlocked;
  ending.reset();
}

void bind_task(nb::module_& module) {
  nb::class_<SharedTask>(module, "Task")
      .def("put", &SharedTask::put, "key"_a.none(), "data"_a.none(), "recompute"_a.none())
      .def("write", &SharedTask::write, "key"_a.none(), "size"_a, "fill"_a, "recompute"_a.none())
      .def_prop_ro("stop_requested", &SharedTask::stop_requested)
      .def("wait_for_stop", &SharedTask::wait_for_stop)
      .def("end", &SharedTask::end);
}

}  // namespace sluice::python
