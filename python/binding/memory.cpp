#include "python/binding/memory.h"

#include <array>
#include <atomic>
#include <new>

namespace sluice::python {
namespace {

struct Memory {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  bool is_read_only = true;
};

int export_memory(PyObject* object, Py_buffer* view, int flags) {
  const Memory& memory = *nb::inst_ptr<Memory>(object);
  // Python takes a null address for a mistake, even if there are no bytes.
  const void* address = memory.bytes.empty() ? static_cast<const void*>("") : memory.bytes.data();
  return PyBuffer_FillInfo(view, object, const_cast<void*>(address),
                           static_cast<Py_ssize_t>(memory.bytes.size()),
                           memory.is_read_only ? 1 : 0, flags);
}

nb::object view_of(Memory memory) {
  PyObject* view = PyMemoryView_FromObject(nb::cast(std::move(memory)).ptr());
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

struct alignas(std::max_align_t) BlockHeader {
  std::atomic<std::size_t> references = 1;
};

BlockHeader* header_of(std::byte* block) { return reinterpret_cast<BlockHeader*>(block) - 1; }

void release_block(BlockHeader* header) {
  if (--header->references == 0) ::operator delete(header);
}

}  // namespace

nb::object read_only_view(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  return view_of({bytes, std::move(owner)});
}

nb::object writable_view(std::span<std::byte> bytes, std::shared_ptr<const void> owner) {
  return view_of({.bytes = bytes, .owner = std::move(owner), .is_read_only = false});
}

std::byte* CountingAllocator::allocate(std::size_t size) noexcept {
  void* memory = ::operator new(sizeof(BlockHeader) + size, std::nothrow);
  if (memory == nullptr) return nullptr;
  auto* header = new (memory) BlockHeader;
  return reinterpret_cast<std::byte*>(header + 1);
}

void CountingAllocator::deallocate(std::byte* bytes, std::size_t /*size*/) noexcept {
  release_block(header_of(bytes));
}

std::shared_ptr<const void> CountingAllocator::retain(std::span<std::byte> block) {
  if (block.empty()) return nullptr;
  BlockHeader* header = header_of(block.data());
  ++header->references;
  return {header, release_block};
}

void bind_memory(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(export_memory)}, {0, nullptr}}};
  const nb::class_<Memory> type(module, "Memory", nb::type_slots(slots.data()));
}

}  // namespace sluice::python
