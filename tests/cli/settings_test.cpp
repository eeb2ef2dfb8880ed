#include "base/units.h"
#include "cli/settings/policy.h"
#include "tests/support/failure.h"

namespace sluice::cli {
namespace {

Table parse(std::string_view text) { return Table::parse(text, "etc/s.toml"); }

TEST(Config, ReadsAPolicyAsWindowsSavesIt) {
  const Policy policy = read_policy_table(
      parse("\xef\xbb\xbf[policy]\r\nhold = \"Latest\"\r\nmargin = \"5 s\"\r\nsafety_factor = 2\r\n"
            "early_copy = \"sample\"\r\n"));
  EXPECT_EQ(policy.early_copy, EarlyCopy::sample);
  EXPECT_EQ(policy.hold, Hold::latest);
  EXPECT_EQ(policy.margin, std::chrono::seconds{5});
  EXPECT_EQ(policy.safety_factor, 2);
  EXPECT_EQ(read_policy_table(parse("")).hold, Hold::replacement);
}

TEST(Config, ErrorsGiveFileAndLine) {
  const auto read = [](std::string_view text) { return read_policy_table(parse(text)); };
  EXPECT_FAILS_WITH(read("[policy]\n\nhlod = 1"),
                    "s.toml:3: hlod: unknown key; did you mean hold?");
  EXPECT_FAILS_WITH(read("[policy]\nmargin = 5"), "s.toml:2: margin: \"5\" is not a duration");
  EXPECT_FAILS_WITH(read("[policy]\nmargin = 5s"), "s.toml:2: ");
  EXPECT_FAILS_WITH(read("[policy]\nhold = none"), "\"quotes\"");
  EXPECT_FAILS_WITH(read("[policy]\nhold = []"), "s.toml:2: hold: expected one string");
  EXPECT_FAILS_WITH(read("policy = 1"), "s.toml:1: policy: expected a table");
  EXPECT_FAILS_WITH(check_config(parse("hold = 1"), policy_options()), "belongs under [policy]");
}

TEST(Config, ReadsListsOfTables) {
  const auto workers = parse("[[w]]\nparts = [{ size = \"1KB\" }]\n[[w]]\n").tables("w");
  ASSERT_EQ(workers.size(), 2U);
  EXPECT_EQ(workers[0].tables("parts").at(0).require("size").as(parse_size), 1000U);
  EXPECT_FAILS_WITH(workers[1].require("name"), "s.toml:3: name: missing");
  EXPECT_FAILS_WITH(parse("[w]").tables("w"), "[[w]]");
}

TEST(Config, PathsAreRelativeToTheFile) {
  EXPECT_EQ(parse("file = 'key'").require("file").path(), "etc/key");
  EXPECT_EQ(parse("file = '/key'").require("file").path(), "/key");
}

}  // namespace
}  // namespace sluice::cli
