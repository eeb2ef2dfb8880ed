#include "coordinator/server/journal/journal.h"

#include <fcntl.h>

#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"

namespace sluice::journal {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

constexpr Kind kKindOfALaterRelease{999};

Key key(const std::string& name) { return {Kind::machine, name}; }

Contents parse_text(const std::string& bytes) { return parse(std::as_bytes(std::span(bytes))); }

class JournalTest : public ::testing::Test {
 protected:
  [[nodiscard]] std::string bytes() const { return File(folder + "/journal", O_RDONLY).read_all(); }

  // Commits three times, and returns the records by the length of the file after each.
  [[nodiscard]] std::map<std::size_t, Records> write_history() const {
    Journal journal(folder);
    std::map<std::size_t, Records> history{{0, {}}};
    const auto commit = [&](const Records& expected) {
      journal.commit();
      history[bytes().size()] = expected;
    };
    journal.apply({{key("a"), {1}}});
    journal.apply({{key("b"), {2, 3}}});
    commit({{key("a"), {1}}, {key("b"), {2, 3}}});
    journal.apply({{key("a"), {}}});
    journal.apply({{key("b"), {4}}});
    commit({{key("b"), {4}}});
    journal.apply({{key("c"), {5}}});
    commit({{key("b"), {4}}, {key("c"), {5}}});
    return history;
  }

  ScratchFolder scratch;
  std::string folder = scratch / "state";
};

TEST_F(JournalTest, KeepsWhatWasCommittedAndNothingElse) {
  {
    Journal journal(folder);
    journal.apply({{key("a"), {1}}});
    journal.apply({{{kKindOfALaterRelease, "a"}, {2}}});
    journal.commit();
    journal.apply({{key("b"), {3}}});
  }
  EXPECT_EQ(Journal(folder).records(),
            (Records{{key("a"), {1}}, {{kKindOfALaterRelease, "a"}, {2}}}));
}

TEST_F(JournalTest, EveryTruncationGivesTheLastWholeCommit) {
  const auto history = write_history();
  const std::string whole = bytes();
  for (std::size_t length = 0; length <= whole.size(); ++length) {
    EXPECT_EQ(parse_text(whole.substr(0, length)).records,
              std::prev(history.upper_bound(length))->second)
        << length;
  }
}

TEST_F(JournalTest, GoesOnAfterATornWriteOrATornRewrite) {
  std::ignore = write_history();
  const std::string whole = bytes();
  for (const std::string& tail : {std::string{}, std::string(4096, '\0')}) {
    scratch.write("state/journal", whole.substr(0, whole.size() - 30) + tail);
    scratch.write("state/journal.new", whole.substr(0, 40));
    {
      Journal journal(folder);
      journal.apply({{key("d"), {6}}});
      journal.commit();
    }
    EXPECT_THAT(Journal(folder).records(),
                ElementsAre(Pair(key("b"), Value{4}), Pair(key("d"), Value{6})));
  }
}

TEST_F(JournalTest, EveryFlippedByteBeforeTheLastEntryIsRefused) {
  const std::size_t last_entry = std::next(write_history().rbegin())->first;
  const std::string whole = bytes();
  for (std::size_t at = 0; at < last_entry; ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    EXPECT_THROW(parse_text(damaged), Error) << at;
  }
}

TEST_F(JournalTest, NamesWhatIsWrongWithAFileAndLeavesIt) {
  scratch.write("state/journal", "Dear diary");
  EXPECT_FAILS_WITH(Journal(folder), "state/journal: it is not a journal of Sluice");
  EXPECT_EQ(bytes(), "Dear diary");

  std::string later = encode_header();
  later[8] = 2;
  EXPECT_FAILS_WITH(parse_text(later), "it has version 2");
}

TEST_F(JournalTest, StaysSmall) {
  {
    Journal journal(folder);
    for (std::uint64_t n = 1; n <= 64; ++n) {
      journal.apply({{key("a"), Value(4096, n)}});
      journal.commit();
    }
  }
  EXPECT_LT(bytes().size(), 400'000);
  EXPECT_THAT(Journal(folder).records(), ElementsAre(Pair(key("a"), Value(4096, 64))));
}

TEST_F(JournalTest, KeepsChangesThroughAFailedWrite) {
  Journal journal(folder);
  journal.apply({{key("large"), Value(40'000, 1)}});
  journal.commit();
  std::filesystem::create_symlink("/dev/full", folder + "/journal.new");
  journal.apply({{key("a"), {1}}});
  EXPECT_FAILS_WITH(journal.commit(), "No space left");

  std::filesystem::remove(folder + "/journal.new");
  journal.commit();
  EXPECT_EQ(parse_text(bytes()).records.at(key("a")), Value{1});
}

TEST_F(JournalTest, OneCoordinatorAtATimeHasTheFolder) {
  const Journal first(folder);
  EXPECT_FAILS_WITH(Journal(folder), "another coordinator is using");
}

TEST_F(JournalTest, ReadsVersion1) {
  const Contents contents = parse_text(File(SAMPLES "/version-1.journal", O_RDONLY).read_all());
  EXPECT_EQ(contents.records, (Records{{key("b"), {4}}, {key("c"), {5}}}));
  EXPECT_EQ(contents.torn_bytes, 0);
}

}  // namespace
}  // namespace sluice::journal
