#include "worker/store/own/checked_store.h"

#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "transfer/rpc/limits.h"

namespace sluice::worker {
namespace {

template <typename Call>
auto call_store(std::string_view method, std::string_view key, Call call) {
  std::string cause;
  try {
    return call();
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {
    cause = "it has thrown something that is no std::exception";
  }
  const std::string of_key = key.empty() ? "" : fmt::format(" of \"{}\"", printable(key));
  throw Error(Errc::invalid_argument,
              fmt::format("the store's {}{} has failed: {}", method, of_key, cause));
}

void check_length(std::uint64_t length, const ObjectInfo& object) {
  if (length == object.size) return;
  throw std::length_error(
      fmt::format("it has returned {} bytes for an object of {}", length, object.size));
}

}  // namespace

ObjectStore::Totals CheckedStore::totals() {
  return call_store("totals", {}, [&] {
    const Totals totals = store_.totals();
    control::validate(control::StoreChanged{.unreported = totals});
    return totals;
  });
}

std::vector<ObjectInfo> CheckedStore::list() {
  return call_store("list", {}, [&] { return store_.list(); });
}

std::optional<ObjectStore::View> CheckedStore::read(const std::string& key) {
  return call_store("read", key, [&] {
    std::optional<View> view = store_.read(key);
    if (!view) return view;
    if (view->object.key != key) {
      throw std::invalid_argument(
          fmt::format("it has returned the key \"{}\"", printable(view->object.key)));
    }
    control::validate(view->object);
    std::uint64_t length = 0;
    for (const auto part : view->parts) length += part.size();
    check_length(length, view->object);
    return view;
  });
}

std::optional<ObjectStore::Reservation> CheckedStore::reserve(const ObjectInfo& object) {
  return call_store("reserve", object.key, [&] {
    std::optional<Reservation> reservation = store_.reserve(object);
    if (reservation) check_length(reservation->bytes.size(), object);
    return reservation;
  });
}

bool CheckedStore::accept(const ObjectInfo& object, Reservation reservation) {
  return call_store("accept", object.key,
                    [&] { return store_.accept(object, std::move(reservation)); });
}

void CheckedStore::drop(const std::string& key, std::uint64_t version) {
  call_store("drop", key, [&] { store_.drop(key, version); });
}

}  // namespace sluice::worker
