#include "worker/store/disk/disk_store.h"

#include <future>

#include <sys/stat.h>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"
#include "worker/store/disk/format.h"

namespace sluice::parking {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr transfer::Origin kDrain{transfer::Origin::Kind::drain, 1};
constexpr std::size_t kMiB = 1 << 20;

class Parking : public testing::Test {
 protected:
  Parking() { reopen(); }

  void reopen(std::uint64_t limit = 200 * kMiB) {
    store.reset();
    store.emplace(folder, limit,
                  DiskStore::Listener{
                      [this](const auto& objects, transfer::Origin) { stored += objects.size(); },
                      [this](const ObjectRef& object) { damaged.push_back(object.key); }},
                  Logger{});
  }

  transfer::Slot fill(const std::string& key, std::uint64_t version, const std::string& contents) {
    transfer::Slot slot = store->reserve({key, version, contents.size()}, kDrain).value();
    if (!slot.complete) std::ranges::copy(std::as_bytes(std::span(contents)), slot.bytes.begin());
    return slot;
  }

  void park(const std::string& key, std::uint64_t version, const std::string& contents) {
    store->commit({fill(key, version, contents)}, kDrain);
  }

  void flush() {
    const auto done = std::make_shared<std::promise<void>>();
    store->flush([done] { done->set_value(); });
    done->get_future().wait();
  }

  std::optional<std::string> read(const std::string& key, std::uint64_t version) {
    const auto payload = store->open({key, version});
    if (!payload) return std::nullopt;
    return std::string(reinterpret_cast<const char*>(payload->parts[0].data()), payload->info.size);
  }

  [[nodiscard]] std::vector<fs::path> segments() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::directory_iterator(folder)) {
      if (entry.path().extension() == ".park") found.push_back(entry.path());
    }
    return found;
  }

  [[nodiscard]] std::string segment_bytes() const {
    std::string bytes(fs::file_size(segments().at(0)), '\0');
    std::ifstream(segments().at(0)).read(bytes.data(), std::ssize(bytes));
    return bytes;
  }

  void overwrite(std::size_t offset, char byte) const {
    std::fstream(segments().at(0)).seekp(static_cast<std::streamoff>(offset)).put(byte);
  }

  ScratchFolder scratch;
  std::string folder = scratch / "parked";
  std::size_t stored = 0;
  std::vector<std::string> damaged;
  std::optional<DiskStore> store;
};

TEST_F(Parking, ManySmallObjectsShareOneFileAndSurviveARestart) {
  for (int i = 0; i < 20'000; ++i) park("../" + std::to_string(i), i + 1, std::string(i % 50, 'x'));
  flush();
  EXPECT_EQ(stored, 20'000);
  EXPECT_EQ(segments().size(), 1);
  reopen();
  EXPECT_EQ(store->list().size(), 20'000);
  EXPECT_EQ(read("../149", 150), std::string(49, 'x'));
  EXPECT_EQ(read("../0", 1), "");
}

TEST_F(Parking, WhatWasErasedOrNeverCommittedStaysAway) {
  park("erased", 1, "a");
  const transfer::Slot unfinished = fill("unfinished", 2, "b");
  park("kept", 3, "c");
  park("kept", 3, "c");
  flush();
  store->erase({"erased", 1});
  flush();
  const std::string bytes = segment_bytes();
  const SegmentId id = std::stoull(segments()[0].stem(), nullptr, 16);
  const Scan scan = scan_segment(id, std::as_bytes(std::span(bytes)));
  ASSERT_EQ(scan.records.size(), 1);
  EXPECT_EQ(scan.records[0].object.key, "kept");
  EXPECT_EQ(scan.damaged, 0);
}

TEST_F(Parking, ADamagedPayloadIsReportedAndNotServed) {
  park("bad", 1, "precious");
  park("good", 2, "other");
  flush();
  EXPECT_EQ(read("bad", 1), "precious");
  overwrite(segment_bytes().find("precious"), 'P');
  EXPECT_EQ(read("bad", 1), std::nullopt);
  EXPECT_THAT(damaged, ElementsAre("bad"));
  EXPECT_EQ(read("good", 2), "other");
}

TEST_F(Parking, ALargeObjectIsCheckedToo) {
  park("large", 1, std::string(65 * kMiB, 'x'));
  flush();
  while (!store->open({"large", 1})) ASSERT_THAT(store->list(), testing::SizeIs(1));
  overwrite(64 * kMiB, 'y');
  reopen();
  while (!store->list().empty()) ASSERT_FALSE(store->open({"large", 1}));
  store.reset();
  EXPECT_THAT(damaged, ElementsAre("large"));
}

TEST_F(Parking, ADamagedHeaderOrACutFileCostsOnlyThoseRecords) {
  park("first", 1, "1");
  park("second", 2, "2");
  park("third", 3, std::string(100, '3'));
  store.reset();
  overwrite(segment_bytes().find("first"), 'F');
  fs::resize_file(segments()[0], segment_bytes().find("third") + 50);
  reopen();
  EXPECT_THAT(store->list(), ElementsAre(ObjectInfo{"second", 2, 1}));
}

TEST_F(Parking, APayloadCannotPassForRecords) {
  park("inner", 1, "secret");
  flush();
  park("eight by", 2, segment_bytes().substr(0, 4096));
  flush();
  store->erase({"inner", 1});
  park("last", 3, "");
  store->erase({"eight by", 2});
  reopen();
  EXPECT_THAT(store->list(), ElementsAre(ObjectInfo{"last", 3, 0}));
}

TEST_F(Parking, RemovalGivesBackRoomAndDisk) {
  reopen(8 * kMiB);
  for (int i = 1; i <= 8192; ++i) park("k", i, std::string(1024, 'x'));
  flush();
  EXPECT_FALSE(store->reserve({"more", 9000, 1}, kDrain));
  for (int i = 2; i < 8192; ++i) store->erase({"k", static_cast<std::uint64_t>(i)});
  EXPECT_TRUE(store->reserve({"more", 9000, 1}, kDrain));
  flush();
  struct stat file{};
  ASSERT_EQ(::stat(segments()[0].c_str(), &file), 0);
  EXPECT_LT(file.st_blocks * 512, 2 * kMiB);
  EXPECT_EQ(read("k", 1), std::string(1024, 'x'));
  EXPECT_EQ(read("k", 8192), std::string(1024, 'x'));

  store->erase({"k", 1});
  store->erase({"k", 8192});
  flush();
  EXPECT_THAT(segments(), IsEmpty());
}

TEST_F(Parking, RefusesAFolderThatIsInUseOrOfALaterFormat) {
  EXPECT_FAILS_WITH(DiskStore(folder, 1, {}, {}), "another process is parking in");
  scratch.write("later/sluice-parking", "sluice parking 2\n");
  EXPECT_FAILS_WITH(DiskStore(scratch / "later", 1, {}, {}), "sluice parking 2");
}

TEST_F(Parking, ReadsVersion1) {
  folder = scratch / "old";
  fs::copy(SAMPLES "/version-1", folder);
  reopen();
  EXPECT_THAT(store->list(),
              ElementsAre(ObjectInfo{"model.bin", 7, 5}, ObjectInfo{"größe/1", 9, 0, 30s}));
  EXPECT_EQ(read("model.bin", 7), "hello");
}

}  // namespace
}  // namespace sluice::parking
