#include <stdexcept>

#include <gmock/gmock.h>

#include "sluice/error.h"
#include "tests/support/map_store.h"

namespace sluice::test {
namespace {

using testing::HasSubstr;

// Returns what check_store says of this kind of store.
template <typename Store>
std::string verdict() {
  Store filled;
  Store empty;
  filled.set("a", MapStore::Bytes(100, std::byte{1}));
  filled.set("empty", {}, 5);
  try {
    check_store(filled, empty);
    return "passes";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(CheckStore, PassesACorrectStore) { EXPECT_EQ(verdict<MapStore>(), "passes"); }

TEST(CheckStore, NeedsSomethingToCheck) {
  MapStore one;
  MapStore other;
  EXPECT_THROW(check_store(one, other), Error);
}

TEST(CheckStore, FindsWrongTotals) {
  struct Store : MapStore {
    Totals totals() override { return {0, MapStore::totals().objects}; }
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("totals gives the sums over list"));
}

TEST(CheckStore, FindsAVersionThatIsNotKept) {
  struct Store : MapStore {
    bool accept(const ObjectInfo& object, Reservation reservation) override {
      MapStore::accept({.key = object.key, .size = object.size, .is_received = object.is_received},
                       std::move(reservation));
      return object.version > 0 || std::exchange(is_first, false);
    }
    bool is_first = true;
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("keeps the new one's number"));
}

TEST(CheckStore, FindsAStoreThatForgetsWhatItHasReceived) {
  struct Store : MapStore {
    bool accept(const ObjectInfo& object, Reservation reservation) override {
      return MapStore::accept({object.key, object.version, object.size}, std::move(reservation));
    }
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("the is_received that accept was given"));
}

TEST(CheckStore, FindsAnAcceptThatAlwaysReplaces) {
  struct Store : MapStore {
    bool accept(const ObjectInfo& object, Reservation reservation) override {
      erase(object.key);
      return MapStore::accept(object, std::move(reservation));
    }
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("accept returns false"));
}

TEST(CheckStore, FindsADropThatIgnoresTheVersion) {
  struct Store : MapStore {
    void drop(const std::string& key, std::uint64_t /*version*/) override { erase(key); }
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("drop leaves another version alone"));
}

TEST(CheckStore, FindsAReservationThatShows) {
  struct Store : MapStore {
    std::optional<Reservation> reserve(const ObjectInfo& object) override {
      set(object.key, Bytes(object.size));
      return MapStore::reserve(object);
    }
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("not accepted changes nothing"));
}

TEST(CheckStore, FindsMemoryThatIsUsedAgainUnderAReader) {
  struct Store : MapStore {
    std::optional<Reservation> reserve(const ObjectInfo& object) override {
      if (!freed) return MapStore::reserve(object);
      return Reservation{*freed, std::exchange(freed, nullptr)};
    }
    void drop(const std::string& key, std::uint64_t version) override {
      if (const auto view = read(key); view && view->object.version == version) {
        freed = std::const_pointer_cast<Bytes>(std::static_pointer_cast<const Bytes>(view->owner));
      }
      MapStore::drop(key, version);
    }
    std::shared_ptr<Bytes> freed;
  };
  EXPECT_THAT(verdict<Store>(), HasSubstr("stays unchanged"));
}

TEST(CheckStore, NamesTheCallThatFails) {
  struct Short : MapStore {
    std::optional<Reservation> reserve(const ObjectInfo& object) override {
      return MapStore::reserve({object.key, 0, object.size / 2});
    }
  };
  EXPECT_EQ(
      verdict<Short>(),
      "the store's reserve of \"a\" has failed: it has returned 50 bytes for an object of 100");
  struct Throws : MapStore {
    std::vector<ObjectInfo> list() override { throw std::runtime_error("busy"); }
  };
  EXPECT_EQ(verdict<Throws>(), "the store's list has failed: busy");
}

}  // namespace
}  // namespace sluice::test
