// Plays every transcript in this folder against the real core. A transcript is a series of blocks
// with blank lines between them: some events, `----`, and what the core commands in answer.
// player.h lists the events.
//
// With SLUICE_REWRITE=1, the answers in the files are replaced by the present ones. Review the
// diff.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <gtest/gtest.h>

#include "tests/transcripts/player.h"

namespace sluice::core {
namespace {

// Returns the transcript with the answers that the core gives now.
std::string replay(const std::string& transcript) {
  Player player;
  std::istringstream lines(transcript);
  std::string result;
  bool in_answer = false;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    in_answer &= !line.empty();
    if (in_answer) continue;
    result += line + '\n';
    if (line == "----") {
      result += player.take_answer();
      in_answer = true;
    } else if (!line.empty() && !line.starts_with('#')) {
      try {
        player.play(line);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "line " << number << ", \"" << line << "\": " << error.what();
        return transcript;
      }
    }
  }
  EXPECT_TRUE(in_answer) << "a transcript ends with an answer";
  return result;
}

TEST(Transcripts, EachPlaysAsWritten) {
  int played = 0;
  for (const auto& file : std::filesystem::directory_iterator(TRANSCRIPTS)) {
    const std::filesystem::path& path = file.path();
    if (path.extension() != ".txt" || path.filename() == "CMakeLists.txt") continue;
    SCOPED_TRACE(path);
    std::ostringstream written;
    written << std::ifstream(path).rdbuf();
    const std::string actual = replay(written.str());
    if (std::getenv("SLUICE_REWRITE") != nullptr) {
      std::ofstream(path) << actual;
    } else {
      EXPECT_EQ(written.str(), actual);
    }
    ++played;
  }
  EXPECT_GT(played, 0);
}

}  // namespace
}  // namespace sluice::core
