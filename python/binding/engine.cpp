#include "transfer/data/engine.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <unordered_map>

#include <sys/mman.h>
#include <unistd.h>

#include "coordinator/core/events.h"
#include "python/binding/parcel.h"

// Binds the transfer engine, over which Python sends parcels.
namespace sluice::python {
namespace {

using namespace nb::literals;

struct Sent {
  CommandId id = 0;
  std::optional<Error> error;
};

// A whole parcel, checked. Python sees it as a writable buffer.
struct Arrived {
  CommandId send = 0;
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;
};

int get_buffer(PyObject* object, Py_buffer* view, int flags) {
  const std::span<std::byte> bytes = nb::inst_ptr<Arrived>(object)->bytes;
  return PyBuffer_FillInfo(view, object, bytes.data(), static_cast<Py_ssize_t>(bytes.size()), 0,
                           flags);
}

// The parcels that are being sent, by a number that stands in for the version.
class Outgoing final : public transfer::ObjectSource {
 public:
  explicit Outgoing(Mailbox& mailbox) : mailbox_(mailbox) {}

  ObjectRef add(nb::handle buffers) {
    transfer::Payload payload = make_parcel(buffers, ++last_number_, mailbox_);
    ObjectRef parcel{payload.info.key, payload.info.version};
    const std::scoped_lock lock(mutex_);
    parcels_.emplace(parcel.version, std::move(payload));
    return parcel;
  }

  void remove(const std::vector<ObjectRef>& parcels) {
    const std::scoped_lock lock(mutex_);
    for (const ObjectRef& parcel : parcels) parcels_.erase(parcel.version);
  }

  std::optional<transfer::Payload> open(const ObjectRef& object) override {
    const std::scoped_lock lock(mutex_);
    const auto found = parcels_.find(object.version);
    if (found == parcels_.end()) return {};
    return found->second;
  }

 private:
  Mailbox& mailbox_;
  std::uint64_t last_number_ = 0;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, transfer::Payload> parcels_;
};

// The memory of one incoming parcel. It counts as pending until Python takes it.
class Block {
 public:
  using Pending = std::shared_ptr<std::atomic<std::uint64_t>>;

  Block(std::size_t size, Pending pending) : size_(size), pending_(std::move(pending)) {
    const bool huge = size >= 2 * kHugePage;
    if (posix_memalign(&memory_, huge ? kHugePage : kCacheLine, size) != 0) memory_ = nullptr;
    // Page faults cost more than the copy from the socket does.
    if (huge && memory_ != nullptr) madvise(memory_, size, MADV_HUGEPAGE);
    total_ = *pending_ += size;
  }
  ~Block() {
    stop_counting();
    if (memory_ != nullptr && size_ >= kLeastReleasedBytes) release_pages();
    std::free(memory_);
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  [[nodiscard]] bool fits(std::uint64_t room) const { return memory_ != nullptr && total_ <= room; }
  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(memory_), size_};
  }
  void stop_counting() {
    if (const Pending pending = std::move(pending_)) *pending -= size_;
  }

 private:
  static constexpr std::size_t kCacheLine = 64;
  static constexpr std::size_t kHugePage = 2 << 20;
  // A value of this size is loaded in place, so its block lives as long as its key.
  static constexpr std::size_t kLeastReleasedBytes = 256 << 10;

  // glibc keeps freed blocks of up to 32 MiB in the heap of the engine's thread, where the worker's
  // tasks cannot use them, and Dask would count them against its memory limit.
  void release_pages() const {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    void* first = memory_;
    std::size_t size = size_;
    if (std::align(page, page, first, size) != nullptr) {
      madvise(first, size - (size % page), MADV_DONTNEED);
    }
  }

  void* memory_ = nullptr;
  std::size_t size_;
  Pending pending_;
  std::uint64_t total_ = 0;  // all pending bytes, as of this block's creation
};

class Incoming final : public transfer::ObjectSink {
 public:
  explicit Incoming(Mailbox& mailbox) : mailbox_(mailbox) {}

  void set_room(std::uint64_t bytes) { room_ = bytes; }
  [[nodiscard]] std::uint64_t pending_bytes() const { return *pending_; }

  std::optional<transfer::Slot> reserve(const ObjectInfo& object,
                                        transfer::Origin /*origin*/) override {
    if (object.size > room_) return {};
    auto block = std::make_shared<Block>(object.size, pending_);
    if (!block->fits(room_)) return {};
    return transfer::Slot{.info = object, .bytes = block->bytes(), .owner = std::move(block)};
  }

  void commit(std::vector<transfer::Slot> slots, transfer::Origin origin) override {
    for (transfer::Slot& slot : slots) {
      mailbox_.post([arrived = Arrived{origin.id, slot.bytes, std::move(slot.owner)}]() mutable {
        static_cast<Block*>(arrived.owner.get())->stop_counting();
        return nb::cast(std::move(arrived));
      });
    }
  }

 private:
  Mailbox& mailbox_;
  std::atomic<std::uint64_t> room_ = 0;
  Block::Pending pending_ = std::make_shared<std::atomic<std::uint64_t>>(0);
};

struct EngineService {
  EngineService(transfer::EngineOptions options, Mailbox& mailbox)
      : outgoing(mailbox), incoming(mailbox), engine(std::move(options), outgoing, incoming) {}

  Outgoing outgoing;
  Incoming incoming;
  transfer::Engine engine;
};

using Engine = Running<EngineService>;

void create_engine(Engine* self, std::shared_ptr<Mailbox> mailbox, const Endpoint& listen,
                   const std::string& secret, bool encrypt) {
  Engine engine(std::move(mailbox));
  engine.start(transfer::EngineOptions{.listen = listen,
                                       .security = {.secret = secret},
                                       .log = Logger(engine.mailbox().log_sink()),
                                       .encrypt = encrypt},
               engine.mailbox());
  new (self) Engine(std::move(engine));
}

void send(const Engine& self, CommandId id, const Endpoint& peer, const nb::list& parcels) {
  const auto service = self.get();
  Outgoing& outgoing = service->outgoing;
  std::vector<ObjectRef> numbers;
  try {
    for (const nb::handle buffers : parcels) numbers.push_back(outgoing.add(buffers));
  } catch (...) {
    outgoing.remove(numbers);
    throw;
  }
  service->engine.send({transfer::Origin::Kind::drain, id}, peer, numbers,
                       [&outgoing, &mailbox = self.mailbox(), id, numbers](auto error) {
                         outgoing.remove(numbers);
                         mailbox.post_message(Sent{id, std::move(error)});
                       });
}

void probe(const Engine& self, CommandId id, const Endpoint& peer, Duration duration,
           std::uint64_t most_bytes) {
  self.get()->engine.probe(peer, duration, most_bytes,
                           [&mailbox = self.mailbox(), id](auto result) {
                             mailbox.post_message(core::Probed{id, result});
                           });
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<Sent>(module, "Sent")
      .def_ro("id", &Sent::id)
      .def_prop_ro("error", [](const Sent& sent) -> nb::object {
        return sent.error ? to_python(*sent.error) : nb::none();
      });

  static const std::array<PyType_Slot, 2> buffer_slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  nb::class_<Arrived>(module, "Arrived", nb::type_slots(buffer_slots.data()))
      .def_ro("send", &Arrived::send);

  nb::class_<Engine>(module, "Engine")
      .def("__init__", create_engine, "mailbox"_a, "listen"_a, "secret"_a, "encrypt"_a = true)
      .def_prop_ro("endpoint", [](const Engine& self) { return self.get()->engine.endpoint(); })
      .def_prop_ro("pending_bytes",
                   [](const Engine& self) { return self.get()->incoming.pending_bytes(); })
      .def(
          "set_room",
          [](const Engine& self, std::uint64_t bytes) { self.get()->incoming.set_room(bytes); },
          "bytes"_a)
      .def("send", send, "id"_a, "peer"_a, "parcels"_a)
      .def(
          "abort", [](const Engine& self, CommandId id) { self.get()->engine.abort(id); }, "id"_a)
      .def("probe", probe, "id"_a, "peer"_a, "duration"_a, "most_bytes"_a)
      .def("close", &Engine::close);
}

}  // namespace sluice::python
