#include "base/units.h"

#include <vector>

#include "base/text.h"
#include "tests/support/failure.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;

TEST(Units, SizesAsPeopleTypeThem) {
  for (const char* text : {"4GiB", "4 GiB", "4gib", " 4Gi ", "4\u00a0GiB", "4_294_967_296"}) {
    EXPECT_EQ(parse_size(text), 4ULL << 30) << text;
  }
  EXPECT_EQ(parse_size("1.5GB"), 1'500'000'000U);
  EXPECT_EQ(parse_size("0.1kb"), 100U);
  EXPECT_EQ(parse_size("12 bytes"), 12U);
}

TEST(Units, BadSizesNameTheCause) {
  EXPECT_FAILS_WITH(parse_size("10Gb"), "may mean bits");
  EXPECT_FAILS_WITH(parse_size("4G"), "write GB or GiB");
  EXPECT_FAILS_WITH(parse_size("1,5GB"), "comma");
  EXPECT_FAILS_WITH(parse_size("-1MB"), "negative");
  EXPECT_FAILS_WITH(parse_size("99999PB"), "too large");
  EXPECT_FAILS_WITH(parse_size("1.5"), "needs a unit");
  for (const char* text : {"", "GB", "1.2.3MB", "1GB2", "1e9", "nan", "4 cows", "1GB/s"}) {
    EXPECT_FAILS_WITH(parse_size(text), "is not a size") << text;
  }
}

TEST(Units, RatesTellBitsFromBytes) {
  for (const char* text :
       {"1GB/s", "1000 MB/sec", "1GBps", "8Gbit/s", "8Gb/s", "8 Gbps", "8gbps"}) {
    EXPECT_EQ(parse_rate(text), 1e9) << text;
  }
  EXPECT_EQ(parse_rate("1MiB/s"), 1 << 20);
  EXPECT_FAILS_WITH(parse_rate("1gb/s"), "ambiguous");
  EXPECT_FAILS_WITH(parse_rate("1GB"), "needs a unit");
}

TEST(Units, Durations) {
  for (const char* text : {"90s", "1m30s", "1m 30s", "1.5 min", "90000ms", "90 Seconds"}) {
    EXPECT_EQ(parse_duration(text), 90s) << text;
  }
  EXPECT_EQ(parse_duration("0"), 0s);
  EXPECT_FAILS_WITH(parse_duration("30"), "needs a unit");
  EXPECT_FAILS_WITH(parse_duration("1m30"), "needs a unit");
  EXPECT_FAILS_WITH(parse_duration("5s5s"), "long to short");
  EXPECT_FAILS_WITH(parse_duration("-5s"), "negative");
  EXPECT_FAILS_WITH(parse_duration("99999999999999999999h"), "ten years");
  EXPECT_FAILS_WITH(parse_duration(""), "is not a duration");
}

TEST(Units, CountsAndSwitches) {
  EXPECT_EQ(parse_count("12"), 12U);
  EXPECT_FAILS_WITH(parse_count("1.5"), "whole");
  EXPECT_FAILS_WITH(parse_count("4294967296"), "too large");
  EXPECT_TRUE(parse_bool("Yes"));
  EXPECT_FALSE(parse_bool("0"));
  EXPECT_FAILS_WITH(parse_bool("maybe"), "neither");
}

TEST(Units, Endpoints) {
  EXPECT_EQ(parse_endpoint("host:1", 9), (Endpoint{"host", 1}));
  EXPECT_EQ(parse_endpoint("10.0.0.5", 9), (Endpoint{"10.0.0.5", 9}));
  EXPECT_EQ(parse_endpoint("[::1]:0", 9), (Endpoint{"::1", 0}));
  EXPECT_EQ(parse_endpoint("[::1]", 9), (Endpoint{"::1", 9}));
  EXPECT_EQ(parse_endpoint(":80", 9), (Endpoint{"127.0.0.1", 80}));
  EXPECT_FAILS_WITH(parse_endpoint("::1:80", 9), "brackets");
  EXPECT_FAILS_WITH(parse_endpoint("host:65536", 9), "0 to 65535");
  EXPECT_FAILS_WITH(parse_endpoint("tcp://host:1", 9), "scheme");
}

TEST(Text, SuggestsOnlyNamesThatAreClose) {
  const std::vector<std::string> names{"hold", "margin", "safety_factor"};
  EXPECT_EQ(nearest_name("hlod", names), "hold");
  EXPECT_EQ(nearest_name("Safety-Factor", names), "safety_factor");
  EXPECT_EQ(nearest_name("safety", names), "safety_factor");
  EXPECT_EQ(nearest_name("colour", names), std::nullopt);
}

}  // namespace
}  // namespace sluice
