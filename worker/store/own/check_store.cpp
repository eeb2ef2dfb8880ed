#include <algorithm>
#include <string_view>
#include <utility>

#include "base/format.h"
#include "sluice/object_store.h"
#include "transfer/rpc/limits.h"
#include "worker/store/own/checked_store.h"

namespace sluice {
namespace {

using Bytes = std::vector<std::byte>;

void require(bool holds, std::string_view rule, std::string_view key = {}) {
  if (holds) return;
  const std::string with_key = key.empty() ? "" : fmt::format(", with \"{}\"", printable(key));
  throw Error(Errc::invalid_argument, fmt::format("the store breaks a rule{}: {}", with_key, rule));
}

Bytes bytes_of(const ObjectStore::View& view) {
  Bytes bytes;
  bytes.reserve(view.object.size);
  for (const auto part : view.parts) bytes.insert(bytes.end(), part.begin(), part.end());
  return bytes;
}

// Returns the store's list by key, once that agrees with its totals.
std::vector<ObjectInfo> checked_list(ObjectStore& store) {
  std::vector<ObjectInfo> objects = store.list();
  ObjectStore::Totals sums;
  for (const ObjectInfo& object : objects) {
    control::validate(object);
    sums.bytes += object.size;
    ++sums.objects;
  }
  std::ranges::sort(objects, {}, &ObjectInfo::key);
  require(std::ranges::adjacent_find(objects, {}, &ObjectInfo::key) == objects.end(),
          "list names each key once");
  require(store.totals() == sums, "totals gives the sums over list");
  return objects;
}

// Takes one object through every call of a store that does not have it.
class Trial {
 public:
  Trial(ObjectStore& store, const ObjectStore::View& original)
      : store_(store), object_(original.object), bytes_(bytes_of(original)) {}

  void run() {
    const std::uint64_t version = object_.version;
    expect(!store_.read(object_.key), "read returns nothing for a key that is not there");
    store_.drop(object_.key, version);
    (void)fill(version);
    expect(is_absent(), "a reservation that is not accepted changes nothing");

    // Two transfers of one object may overlap.
    ObjectStore::Reservation duplicate = fill(version);
    expect(accept(version), "accept returns true for a new key");
    expect_version(version, "accept keeps the object, with its version");
    expect(!store_.accept(with(version), std::move(duplicate)),
           "accept returns false for the version that the store has");

    const ObjectStore::View before = store_.read(object_.key).value();
    overwrite_reservation(version + 2);
    expect_version(version, "reserve changes no object");
    expect(accept(version + 2), "accept returns true for a higher version");
    expect_version(version + 2, "accept replaces a lower version, and keeps the new one's number");
    expect(!accept(version + 1), "accept returns false for a lower version");
    expect_version(version + 2, "accept keeps a higher version");
    store_.drop(object_.key, version);
    expect_version(version + 2, "drop leaves another version alone");

    const ObjectStore::View after = store_.read(object_.key).value();
    store_.drop(object_.key, version + 2);
    expect(is_absent(), "drop erases the version that it names");
    // A reservation of the same size is likely to get any memory that has been freed.
    overwrite_reservation(version + 3);
    expect(bytes_of(before) == bytes_ && bytes_of(after) == bytes_,
           "what read has returned stays unchanged, even if the object is replaced or erased");
  }

 private:
  void expect(bool holds, std::string_view rule) const { require(holds, rule, object_.key); }

  [[nodiscard]] ObjectInfo with(std::uint64_t version) const {
    ObjectInfo object = object_;
    object.version = version;
    object.is_received = version == object_.version;
    return object;
  }

  [[nodiscard]] ObjectStore::Reservation fill(std::uint64_t version) {
    std::optional<ObjectStore::Reservation> reservation = store_.reserve(with(version));
    expect(reservation.has_value(), "reserve takes an object that another such store holds");
    std::ranges::copy(bytes_, reservation.value().bytes.begin());
    return std::move(reservation).value();
  }

  void overwrite_reservation(std::uint64_t version) {
    for (const auto& reservation : {fill(version), fill(version)}) {
      for (std::byte& byte : reservation.bytes) byte = ~byte;
    }
  }

  [[nodiscard]] bool accept(std::uint64_t version) {
    return store_.accept(with(version), fill(version));
  }

  [[nodiscard]] bool is_absent() {
    return !store_.read(object_.key) && checked_list(store_).empty();
  }

  void expect_version(std::uint64_t version, std::string_view rule) {
    const std::optional<ObjectStore::View> view = store_.read(object_.key);
    const std::vector<ObjectInfo> listed = checked_list(store_);
    expect(view && view->object.version == version, rule);
    expect(bytes_of(view.value()) == bytes_,
           "read returns the bytes that accept was given; if the store decodes and encodes them, "
           "check it with objects whose encoding is repeatable");
    expect(listed.size() == 1 && listed[0].key == object_.key && listed[0].version == version,
           "list names what read returns");
    const bool is_received = with(version).is_received;
    expect(view->object.is_received == is_received && listed[0].is_received == is_received,
           "read and list give the is_received that accept was given");
  }

  ObjectStore& store_;
  ObjectInfo object_;
  Bytes bytes_;
};

}  // namespace

void check_store(ObjectStore& filled, ObjectStore& empty) {
  worker::CheckedStore source(filled);
  worker::CheckedStore target(empty);
  const std::vector<ObjectInfo> objects = checked_list(source);
  if (objects.empty() || !checked_list(target).empty()) {
    throw Error(Errc::invalid_argument, "check_store needs a store with objects, and one without");
  }
  require(objects == checked_list(source), "list gives the same objects while nothing changes");
  for (const ObjectInfo& object : objects) {
    const std::optional<ObjectStore::View> view = source.read(object.key);
    require(view && view->object.version == object.version, "read returns what list names",
            object.key);
    require(!view->object.is_received, "what the application writes has is_received false",
            object.key);
    Trial(target, view.value()).run();
    source.drop(object.key, object.version);
    require(!source.read(object.key), "drop erases the version that it names", object.key);
  }
  require(checked_list(source).empty(), "list names nothing that has been dropped");
}

}  // namespace sluice
