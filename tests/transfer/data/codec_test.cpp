#include <algorithm>
#include <deque>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "transfer/data/codec_choice.h"
#include "transfer/data/lz4.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;

Buffers in_parts(std::string& text, std::size_t part) {
  Buffers buffers;
  for (std::size_t at = 0; at < text.size(); at += part) {
    buffers.push_back({&text[at], std::min(part, text.size() - at)});
  }
  return buffers;
}

TEST(Lz4, RoundTripsBetweenAnyLayoutsAndRejectsTheWrongLength) {
  std::string text;
  for (int i = 0; i < 5000; ++i) text += "line " + std::to_string(i % 70) + " of the text\n";
  for (const std::size_t part : {std::size_t{7}, std::size_t{4096}, text.size()}) {
    const std::vector<std::byte> block = compress(in_parts(text, part));
    ASSERT_FALSE(block.empty());
    const auto expand = [&](std::size_t size, std::size_t block_bytes) {
      std::string out(reinterpret_cast<const char*>(block.data()), block.size());
      out.resize(size);
      return expand_in_place(in_parts(out, part), block_bytes) ? out : "refused";
    };
    EXPECT_EQ(expand(text.size(), block.size()), text);
    EXPECT_EQ(expand(text.size(), block.size() - 1), "refused");
    EXPECT_EQ(expand(text.size() - 1, block.size()), "refused");
    EXPECT_EQ(expand(text.size() + 1, block.size()), "refused");
  }
}

TEST(Lz4, LeavesNoiseAlone) {
  std::string noise(100'000, '\0');
  std::mt19937 random(1);
  for (char& each : noise) each = static_cast<char>(random());
  EXPECT_TRUE(compress(in_parts(noise, noise.size())).empty());
}

// A busy path in virtual time. Rates are in MB/s.
struct Path {
  // Returns the share of the time for which chunks were compressed.
  double run(Duration length) {
    Duration compressing{};
    for (const TimePoint end = now + length; now < end;) {
      const CodecChoice::Action action = choice.next(now);
      if (action == CodecChoice::Action::sample) {
        choice.sampled(1'000'000, static_cast<std::uint64_t>(1e6 / ratio), from_seconds(1 / lz4));
      }
      sent.push_back(action == CodecChoice::Action::compress);
      if (sent.size() <= in_flight) continue;
      const bool compresses = sent.front();
      sent.pop_front();
      const Duration time =
          from_seconds(1 / (compresses ? std::min(wire * ratio, lz4 * free_cores) : wire));
      if (compresses) compressing += time;
      choice.delivered(1'000'000, compresses, now += time);
    }
    return to_seconds(compressing) / to_seconds(length);
  }

  double wire = 125;
  double ratio = 3;
  double lz4 = 500;
  double free_cores = 2;
  std::size_t in_flight = 0;
  std::deque<bool> sent;
  CodecChoice choice{2};
  TimePoint now;
};

TEST(CodecChoice, CompressesOnASlowLink) { EXPECT_GT(Path().run(20s), 0.95); }

TEST(CodecChoice, DoesNotJudgeATrialByTheRawChunksStillInFlight) {
  EXPECT_GT(Path{.in_flight = 20}.run(2s), 0.8);
}

TEST(CodecChoice, LearnsFromBatchesThatAreShorterThanAWindow) {
  Path path;
  for (int batch = 0; batch < 4; ++batch) {
    path.run(40ms);
    path.choice.pause();
    path.now += 1s;
  }
  EXPECT_GT(path.run(40ms), 0.9);
}

TEST(CodecChoice, NeverTriesWhatCannotWin) {
  EXPECT_EQ(Path{.ratio = 1}.run(20s), 0);
  EXPECT_EQ(Path{.wire = 3000}.run(20s), 0);
}

TEST(CodecChoice, BelievesThePathOverTheSamples) {
  const double share = Path{.free_cores = 0.2}.run(60s);
  EXPECT_GT(share, 0);
  EXPECT_LT(share, 0.03);
}

TEST(CodecChoice, FollowsALinkThatChanges) {
  Path path;
  path.run(2s);
  path.wire = 3000;
  path.run(6s);
  EXPECT_EQ(path.run(10s), 0);
  path.wire = 60;
  EXPECT_GT(path.run(10s), 0.9);
}

}  // namespace
}  // namespace sluice::transfer
