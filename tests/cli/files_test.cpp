#include "cli/files.h"

#include <algorithm>

#include <sys/stat.h>

#include "base/file.h"
#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"

namespace sluice::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::Field;

class Files : public testing::Test {
 protected:
  void get(const std::string& key, std::string_view contents = "new") {
    OutputFolder(scratch / "out").write(key, std::as_bytes(std::span(contents)));
  }

  ScratchFolder scratch;
};

TEST_F(Files, KeysAreNamesAndPathsWithinFolders) {
  scratch.write("in/sub/b", "");
  scratch.write("other/a", "");
  fs::create_directory_symlink(scratch / "in", scratch / "in/loop");
  const Inputs inputs = collect_inputs({scratch / "in/", scratch / "other/a", scratch / "other"});
  EXPECT_THAT(inputs.files,
              ElementsAre(Field(&InputFile::key, "a"), Field(&InputFile::key, "sub/b")));
  EXPECT_THAT(inputs.skipped, ElementsAre(scratch / "in/loop"));
}

TEST_F(Files, ClashesAndMissingFilesAreFoundFirst) {
  scratch.write("x/a", "");
  scratch.write("y/a", "");
  scratch.write("z/a/b", "");
  EXPECT_FAILS_WITH(collect_inputs({scratch / "x", scratch / "y"}), "both have the key \"a\"");
  EXPECT_FAILS_WITH(collect_inputs({scratch / "x", scratch / "z"}), "as a file and as a folder");
  EXPECT_FAILS_WITH(collect_inputs({scratch / "none"}), "none: No such file");
}

TEST_F(Files, AClashIsFoundPastKeysThatSortBetween) {
  scratch.write("x/a", "");
  scratch.write("x/a.txt", "");
  scratch.write("z/a/b", "");
  EXPECT_FAILS_WITH(collect_inputs({scratch / "x", scratch / "z"}), "as a file and as a folder");
}

TEST_F(Files, LinksToFilesAreFollowedAndSpecialFilesSkipped) {
  scratch.write("in/a", "12345");
  fs::create_symlink("a", scratch / "in/link");
  ASSERT_EQ(::mkfifo((scratch / "in/pipe").c_str(), 0600), 0);
  std::uint64_t found = 0;
  const Inputs inputs =
      collect_inputs({scratch / "in"}, [&](const InputFile& file) { found += file.size; });
  EXPECT_THAT(inputs.files, ElementsAre(Field(&InputFile::path, scratch / "in/a"),
                                        Field(&InputFile::path, scratch / "in/link")));
  EXPECT_EQ(found, 10U);
  EXPECT_THAT(inputs.skipped, ElementsAre(scratch / "in/pipe"));

  fs::remove(scratch / "in/a");
  EXPECT_FAILS_WITH(collect_inputs({scratch / "in"}), "in/link: No such file");
}

TEST_F(Files, EachKeyFindsItsFolderWhateverCameBefore) {
  const std::vector<std::string> keys{"a/b/c/1", "a/b/2", "a/bb/c/3", "4", "b/b/c/5", "a/b/c/6"};
  OutputFolder folder(scratch / "out");
  for (const std::string& key : keys) {
    folder.write(key, std::as_bytes(std::span(key)));
    EXPECT_FAILS_WITH(folder.write(key + "/below", {}), "is a file or a link");
  }
  for (const std::string& key : keys) EXPECT_EQ(read_text_file(scratch / ("out/" + key)), key);
  EXPECT_EQ(collect_inputs({scratch / "out"}).files.size(), keys.size());
}

TEST_F(Files, ContentsOfAnySizeComeBack) {
  for (const std::size_t size : {0, 100'000, 1'000'000}) {
    const std::string contents(size, 'x');
    get("a/b", contents);
    const FileContents file(scratch / "out/a/b");
    EXPECT_TRUE(std::ranges::equal(file.bytes(), std::as_bytes(std::span(contents)))) << size;
  }
}

TEST_F(Files, NothingIsWrittenOutsideTheFolder) {
  scratch.write("outside/file", "old");
  for (const std::string& key :
       std::vector<std::string>{"../outside/file", "a/../../outside/file", scratch / "outside/file",
                                "a/", ".", "", "a//b"}) {
    EXPECT_FAILS_WITH(get(key), "not a plain path") << key;
  }
  fs::create_directory_symlink(scratch / "outside", scratch / "out/folder");
  EXPECT_FAILS_WITH(get("folder/file"), "is a file or a link");
  fs::create_symlink(scratch / "outside/file", scratch / "out/link");
  get("link");
  EXPECT_EQ(read_text_file(scratch / "out/link"), "new");
  EXPECT_EQ(read_text_file(scratch / "outside/file"), "old");
}

TEST_F(Files, AFailedWriteLeavesNoTemporaryFile) {
  get("a/b");
  EXPECT_FAILS_WITH(get("a"), "Is a directory");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "out"), {}), 1);
}

}  // namespace
}  // namespace sluice::cli
