#include "tests/coordinator/server/fleet.h"
#include "tests/support/scratch_folder.h"

namespace sluice::test {
namespace {

using Objects = Fleet;

TEST_F(Objects, PutGetOverwriteAndRemove) {
  add("a");
  add("b");
  const std::string key("odd\0\xff key", 9);
  for (const std::size_t size : {std::size_t{1000}, std::size_t{0}, 20 * kMiB, std::size_t{1}}) {
    client->put(key, pattern(size, size), {.recompute = 3s});
    EXPECT_TRUE(client->get(key) == pattern(size, size));
  }
  const auto listed = client->list();
  ASSERT_EQ(listed.size(), 1);
  EXPECT_EQ(listed[0].object.key, key);
  EXPECT_EQ(listed[0].object.recompute, 3s);
  EXPECT_EQ(status_of("a").bytes + status_of("b").bytes, 1);

  EXPECT_TRUE(client->remove(key));
  EXPECT_FALSE(client->remove(key));
  EXPECT_TRUE(fails(Errc::not_found, "no object", [&] { std::ignore = client->get(key); }));
}

TEST_F(Objects, AFullFleetRefusesAndKeepsTheOlderVersion) {
  EXPECT_TRUE(fails(Errc::no_room, "no worker has joined", [&] { client->put("k", pattern(1)); }));
  add("a", 1000);
  fill("a", 1, 600);
  EXPECT_TRUE(fails(Errc::no_room, "has room", [&] { client->put("a/0", pattern(600, 9)); }));
  expect_intact();

  client->remove("a/0");
  client->put("exact", pattern(1000));
  EXPECT_EQ(status_of("a").bytes, 1000);
}

TEST_F(Objects, AListingSpansPages) {
  auto task = add("a").try_start();
  for (int i = 0; i < 4200; ++i) task->put(std::to_string(10000 + i), pattern(1));
  const auto listed = client->list();
  ASSERT_EQ(listed.size(), 4200);
  for (int i = 0; i < 4200; ++i) ASSERT_EQ(listed[i].object.key, std::to_string(10000 + i));
}

TEST_F(Objects, AKeyThatDiedWithItsWorkerSaysSo) {
  add("a");
  fill("a", 1, 10);
  workers.erase("a");
  EXPECT_TRUE(fails(Errc::not_found, "was lost", [&] { std::ignore = client->get("a/0"); }));
  EXPECT_TRUE(client->status().workers.empty());
}

TEST_F(Objects, BadInputIsNamedAndLeavesTheClientUsable) {
  add("a");
  EXPECT_TRUE(fails(Errc::invalid_argument, "empty", [&] { client->put("", {}); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, "negative", [&] { client->drain({"a"}, -1s); }));
  EXPECT_TRUE(fails(Errc::not_found, "\"z\"", [&] { client->put("k", {}, {.worker = "z"}); }));
  EXPECT_TRUE(fails(Errc::not_found, "\"z\"", [&] { client->drain({"a", "z"}); }));
  EXPECT_TRUE(fails(Errc::not_found, "drain 7", [&] { std::ignore = client->report(7); }));
  EXPECT_TRUE(fails(Errc::refused, "not leaving", [&] { client->cancel("a"); }));
  EXPECT_TRUE(client->status().drains.empty());
}

TEST_F(Objects, VersionsKeepRisingAcrossCoordinators) {
  add("a");
  fill("a", 1, 1);
  const std::uint64_t before = client->list().at(0).object.version;
  restart({});
  workers.erase("a");
  add("a");
  fill("a", 1, 1);
  EXPECT_GT(client->list().at(0).object.version, before);
}

TEST_F(Objects, OnlyAWorkerThatKeepsMoreInMemoryThanItCanHaveWarns) {
  constexpr std::uint64_t kTooMuch = std::uint64_t{1} << 49U;
  const ScratchFolder folder;
  WorkerOptions parking = options_for("parking", kTooMuch);
  parking.park_dir = folder / "parked";
  add(parking);
  add("small");
  add("large", kTooMuch);
  workers.clear();

  const std::scoped_lock lock(log_mutex);
  EXPECT_THAT(log, testing::ContainsRegex("large.*memory of 562.9 TB does not fit within the"));
  EXPECT_EQ(log.find("does not fit"), log.rfind("does not fit"));
}

}  // namespace
}  // namespace sluice::test
