#include <gmock/gmock.h>

#include "coordinator/server/journal/persistent_state.h"
#include "tests/support/scratch_folder.h"

namespace sluice::server {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::SizeIs;

// A coordinator wrote the sample. It stored "kept" and "removed" on a, and removed the second. a
// died in its drain, and the coordinator was killed while b, which held "open", was draining.
TEST(PersistentState, ReadsVersion1) {
  const ScratchFolder scratch;
  std::filesystem::copy_file(SAMPLES "/archive-1.journal", scratch / "journal");
  journal::Journal journal(scratch / "");
  Tombstones tombstones;
  PersistentState archive(&journal, {});
  archive.keep(tombstones);
  EXPECT_TRUE(archive.is_restart());
  EXPECT_EQ(archive.last_drain(), 2);

  const auto drains = archive.drains();
  ASSERT_THAT(drains, SizeIs(2));
  EXPECT_EQ(drains[0].report.outcome, DrainOutcome::partial);
  EXPECT_THAT(drains[0].report.lost_keys, ElementsAre("kept"));
  EXPECT_EQ(drains[1].report.outcome, DrainOutcome::running);
  EXPECT_NE(drains[1].process, 0);
  ASSERT_THAT(drains[1].stock.value(), ElementsAre(Field(&ObjectInfo::key, "open")));

  const std::uint64_t version = drains[0].stock.value().at(0).version;
  EXPECT_GT(archive.epoch(), version);
  EXPECT_TRUE(tombstones.is_dead("removed", version));
  EXPECT_FALSE(tombstones.is_dead("kept", version));
}

TEST(PersistentState, ADrainOpensWithItsOwnStockOfAnySize) {
  const ScratchFolder scratch;
  journal::Journal journal(scratch / "state");
  PersistentState(&journal, {})
      .add_stock(1, std::vector<ObjectInfo>{{"of a drain that never opened", 1}});
  {
    PersistentState archive(&journal, {});
    archive.open_drain({.id = 1}, 7, std::vector<ObjectInfo>(10'000, {"k", 2}));
    archive.open_drain({.id = 2}, 8, {});
  }
  const auto drains = PersistentState(&journal, {}).drains();
  EXPECT_EQ(drains.at(0).stock.value().size(), 10'000);
  EXPECT_FALSE(drains.at(1).stock.has_value());
}

}  // namespace
}  // namespace sluice::server
