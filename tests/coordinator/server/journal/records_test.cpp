#include "coordinator/server/journal/records.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include "base/file.h"

namespace sluice::journal {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::SizeIs;

Records sample(const std::string& name) {
  const std::string bytes = File(SAMPLES "/" + name, O_RDONLY).read_all();
  return parse(std::as_bytes(std::span(bytes))).records;
}

Records records_of(const std::vector<Record>& changes) {
  Records records;
  for (const Record& change : changes) records[change.key] = change.value;
  return records;
}

TEST(JournalRecords, ReadsAndWritesTheLedgerOfVersion1) {
  const core::MachineRecord machine{"t-1", "i-1", "spot", core::MachineState::leaving, "adopted"};
  const Records written =
      records_of({encode(core::RememberMachine{"t-1", machine}), encode(core::RememberScale{3})});
  for (const Records& records : {written, sample("ledger-1.journal")}) {
    const core::Restored restored = decode(records).ledger;
    EXPECT_THAT(restored.machines, ElementsAre(machine));
    EXPECT_EQ(restored.scale, 3);
  }
}

// A coordinator wrote the sample. It stored "kept" and "removed" on a, and removed the second. a
// died in its drain, and the coordinator was killed while b, which held "open", was draining.
TEST(JournalRecords, ReadsTheDrainsAndTombstonesOfVersion1) {
  const Decoded decoded = decode(sample("archive-1.journal"));
  ASSERT_THAT(decoded.drains, SizeIs(2));
  const core::DrainRecord& ended = decoded.drains.at(1).record;
  EXPECT_EQ(ended.report.outcome, DrainOutcome::partial);
  EXPECT_THAT(ended.report.lost_keys, ElementsAre("kept"));
  const StoredDrain& open = decoded.drains.at(2);
  EXPECT_EQ(open.record.report.outcome, DrainOutcome::running);
  EXPECT_NE(open.record.worker, 0);
  EXPECT_THAT(open.objects, ElementsAre(Field(&ObjectInfo::key, "open")));

  ASSERT_THAT(ended.lost, SizeIs(1));
  const std::uint64_t version = ended.lost[0].version;
  EXPECT_LE(decoded.epoch.value(), version);
  server::Tombstones tombstones;
  for (const auto& [key, floor] : decoded.tombstones) tombstones.add(key, floor);
  EXPECT_TRUE(tombstones.is_dead("removed", version));
  EXPECT_FALSE(tombstones.is_dead("kept", version));
}

// A coordinator wrote the sample. a died with "lost" and "again", and b, which held "kept", then
// got the second anew.
TEST(JournalRecords, ReadsTheLossesAndHoldingsOfVersion1) {
  const Decoded decoded = decode(sample("losses-1.journal"));
  ASSERT_THAT(decoded.losses.losses, SizeIs(1));
  const core::LossRecord& loss = decoded.losses.losses[0];
  EXPECT_EQ(loss.name, "a");
  EXPECT_EQ(loss.cause, "it went without notice");
  EXPECT_TRUE(loss.had_no_notice);
  ASSERT_THAT(decoded.losses.pages, ElementsAre(Field(&core::LostPage::loss, loss.id)));
  EXPECT_THAT(decoded.losses.pages[0].objects, ElementsAre(Field(&ObjectInfo::key, "lost")));

  ASSERT_THAT(decoded.roster.workers, SizeIs(1));
  const Holdings& held = decoded.roster.workers.begin()->second;
  EXPECT_EQ(held.name, "b");
  EXPECT_EQ(held.counted, (core::Amount{6, 2}));
  EXPECT_EQ(decoded.roster.fleet, held.counted);
}

TEST(JournalRecords, ALeaversOwnRecordKeepsItsPhaseAndTheLengthOfItsNotice) {
  const core::DrainRecord record{.report = {.id = 3, .worker = "a", .deadline = 100},
                                 .worker = 7,
                                 .machine = "i-1",
                                 .notice_length = 2min,
                                 .hold_is_over = true};
  const core::DrainRecord read = drain_from_bytes(to_bytes(encode(record, {}).value));
  EXPECT_EQ(read.report.id, 3);
  EXPECT_EQ(read.report.deadline, 100);
  EXPECT_EQ(read.worker, 7);
  EXPECT_EQ(read.machine, "i-1");
  EXPECT_EQ(read.notice_length, 2min);
  EXPECT_TRUE(read.hold_is_over);
}

}  // namespace
}  // namespace sluice::journal
