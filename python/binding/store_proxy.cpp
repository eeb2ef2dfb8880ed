#include "python/binding/store_proxy.h"

#include <condition_variable>
#include <deque>

#include "python/binding/buffer.h"
#include "python/binding/keys.h"

namespace sluice::python {
namespace {

using namespace nb::literals;

// One call of a store's method, as Python sees it.
struct StoreCall {
  const char* method;
  nb::tuple arguments;
  // Raises, and leaves the call open, if the result is not what the method should return.
  std::function<void(nb::handle)> answer;
  std::function<void(std::string)> fail;
};

template <typename Result>
class Answer {
 public:
  void set(std::optional<Result> result, std::string failure) {
    {
      const std::scoped_lock lock(mutex_);
      result_ = std::move(result);
      failure_ = std::move(failure);
      is_set_ = true;
    }
    changed_.notify_one();
  }

  Result await(const std::stop_token& closed) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait(lock, closed, [this] { return is_set_; })) {
      throw Error(Errc::cancelled, "the worker is closed");
    }
    if (!result_) throw Error(Errc::invalid_argument, failure_);
    return std::move(*result_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool is_set_ = false;
  std::optional<Result> result_;
  std::string failure_;
};

// What `reserve` has returned, which `accept` gets back.
struct ReservedBuffer {
  explicit ReservedBuffer(nb::handle returned)
      : object(nb::borrow(returned)), buffer(returned, Buffer::Access::write) {}

  nb::object object;
  Buffer buffer;
};

[[noreturn]] void refuse_result(const char* expected, nb::handle found) {
  nb::raise_type_error("expected %s, not %s", expected, nb::inst_name(found).c_str());
}

nb::tuple tuple_from(nb::handle value, std::size_t size, const char* expected) {
  if (!nb::isinstance<nb::tuple>(value) || nb::len(value) != size) refuse_result(expected, value);
  return nb::borrow<nb::tuple>(value);
}

template <typename Number>
Number number_from(nb::handle value, const char* name) {
  Number number{};
  if (!nb::try_cast(value, number)) {
    nb::raise_type_error("%s cannot be %s", name, nb::repr(value).c_str());
  }
  return number;
}

ObjectInfo info_from(nb::handle value) {
  const nb::tuple fields = tuple_from(value, 6, "a sluice.ObjectInfo");
  return {.key = key_from_python(fields[0]),
          .version = number_from<std::uint64_t>(fields[1], "a version"),
          .size = number_from<std::uint64_t>(fields[2], "a size"),
          .recompute = number_from<std::optional<Duration>>(fields[3], "recompute, in seconds,"),
          .copies = number_from<std::uint32_t>(fields[4], "copies"),
          .is_received = number_from<bool>(fields[5], "is_received")};
}

bool is_info(nb::handle value) {
  try {
    std::ignore = info_from(value);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

ObjectStore::View view_from(nb::handle result, Mailbox& mailbox) {
  const nb::tuple pair = tuple_from(result, 2, "None or a tuple (ObjectInfo, buffers)");
  const nb::object given = pair[1];
  const bool is_several = nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given);
  ObjectStore::View view{.object = info_from(pair[0])};
  auto buffers = std::make_unique<std::deque<Buffer>>();
  for (const nb::handle part : is_several ? nb::tuple(given) : nb::make_tuple(given)) {
    view.parts.push_back(buffers->emplace_back(part).bytes());
  }
  view.owner = mailbox.share(std::move(buffers));
  return view;
}

}  // namespace

template <typename Result>
Result StoreProxy::call(const char* method, std::function<nb::tuple()> make_arguments,
                        std::function<Result(nb::handle)> convert) {
  const auto answer = std::make_shared<Answer<Result>>();
  mailbox_.post([this, method, answer, make_arguments = std::move(make_arguments),
                 convert = std::move(convert)]() -> nb::object {
    if (is_closed()) return nb::none();
    return nb::cast(StoreCall{
        .method = method,
        .arguments = make_arguments(),
        .answer = [answer, convert](nb::handle result) { answer->set(convert(result), {}); },
        .fail = [answer](std::string why) { answer->set({}, std::move(why)); }});
  });
  return answer->await(closed_.get_token());
}

ObjectStore::Totals StoreProxy::totals() {
  return call<Totals>(
      "totals", [] { return nb::tuple(); },
      [](nb::handle result) {
        const nb::tuple pair = tuple_from(result, 2, "a tuple (bytes, objects)");
        return Totals{number_from<std::uint64_t>(pair[0], "the total of bytes"),
                      number_from<std::uint64_t>(pair[1], "the number of objects")};
      });
}

std::vector<ObjectInfo> StoreProxy::list() {
  return call<std::vector<ObjectInfo>>(
      "list", [] { return nb::tuple(); },
      [](nb::handle result) {
        std::vector<ObjectInfo> objects;
        for (const nb::handle object : result) objects.push_back(info_from(object));
        return objects;
      });
}

std::optional<ObjectStore::View> StoreProxy::read(const std::string& key) {
  return call<std::optional<View>>(
      "read", [key] { return nb::make_tuple(key_to_python(key)); },
      [this](nb::handle result) {
        return result.is_none() ? std::nullopt : std::optional(view_from(result, mailbox_));
      });
}

std::optional<ObjectStore::Reservation> StoreProxy::reserve(const ObjectInfo& object) {
  return call<std::optional<Reservation>>(
      "reserve", [object] { return nb::make_tuple(info_to_python(object)); },
      [this](nb::handle result) -> std::optional<Reservation> {
        if (result.is_none()) return {};
        auto reserved = std::make_unique<ReservedBuffer>(result);
        const std::span<std::byte> bytes = reserved->buffer.writable_bytes();
        return Reservation{bytes, mailbox_.share(std::move(reserved))};
      });
}

bool StoreProxy::accept(const ObjectInfo& object, Reservation reservation) {
  // The buffer is released through the same mailbox, and so only after these arguments are made.
  const auto* reserved = static_cast<const ReservedBuffer*>(reservation.owner.get());
  return call<bool>(
      "accept",
      [object, reserved] { return nb::make_tuple(info_to_python(object), reserved->object); },
      [](nb::handle result) {
        if (!nb::isinstance<nb::bool_>(result)) refuse_result("True or False", result);
        return result.is(Py_True);
      });
}

void StoreProxy::drop(const std::string& key, std::uint64_t version) {
  call<bool>(
      "drop", [key, version] { return nb::make_tuple(key_to_python(key), version); },
      [](nb::handle /*result*/) { return true; });
}

void bind_store(nb::module_& module) {
  nb::class_<StoreCall>(module, "StoreCall")
      .def_ro("method", &StoreCall::method)
      .def_ro("arguments", &StoreCall::arguments)
      .def(
          "answer", [](const StoreCall& self, nb::handle result) { self.answer(result); },
          "result"_a.none())
      .def("fail", [](const StoreCall& self, const nb::bytes& why) {
        self.fail({why.c_str(), why.size()});
      });

  nb::class_<StoreProxy>(module, "StoreProxy")
      .def(nb::init<>())
      .def_prop_ro("mailbox", &StoreProxy::mailbox)
      .def("close", &StoreProxy::close);

  module.def("is_object_info", is_info, "value"_a.none());
  module.def(
      "check_store", [](StoreProxy& filled, StoreProxy& empty) { check_store(filled, empty); },
      WithoutGil());
}

}  // namespace sluice::python
