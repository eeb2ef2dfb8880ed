#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Objects as files, and files as objects. Errors are Errc::io unless stated, and name the path.
namespace sluice::cli {

struct InputFile {
  std::string key;
  std::string path;
  // As it was when the file was found.
  std::uint64_t size = 0;
};

struct Inputs {
  // Ordered by key.
  std::vector<InputFile> files;
  // What the folders hold besides files and folders: devices, sockets, pipes, links to folders.
  std::vector<std::string> skipped;
};

// A file gets its name as its key, and a folder's files their paths within it. Checks that all can
// be read. Throws Errc::invalid_argument if two could not be written back into one folder.
using OnFound = std::function<void(const InputFile&)>;
[[nodiscard]] Inputs collect_inputs(const std::vector<std::string>& paths,
                                    const OnFound& on_found = {});

// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// A file's bytes. A large file is mapped, not copied, and so must not shrink meanwhile.
class FileContents {
 public:
  explicit FileContents(const std::string& path);
  ~FileContents();
  FileContents(const FileContents&) = delete;
  FileContents& operator=(const FileContents&) = delete;

  [[nodiscard]] std::span<const std::byte> bytes() const;

 private:
  std::string copy_;
  std::span<std::byte> mapping_;
};

// A folder that objects are written into. Keys come from others, so nothing is written outside it:
// a key must be a plain relative path, and no link inside the folder is followed.
class OutputFolder {
 public:
  // Creates the folder if need be.
  explicit OutputFolder(std::string path);

  // The file appears whole or not at all, and replaces any older one.
  void write(const std::string& key, std::span<const std::byte> bytes);

 private:
  struct Subfolder {
    std::string name;
    Descriptor descriptor;
  };

  // Returns the descriptor of the folder at the end of `steps`, which it creates if need be.
  int enter(std::span<const std::string_view> steps, const std::string& key);
  [[nodiscard]] std::string path_of(const std::string& key) const;

  std::string path_;
  std::string temporary_name_;
  Descriptor root_{-1};
  // The folders on the way to the last key stay open, because the next key is usually near it.
  std::vector<Subfolder> entered_;
};

}  // namespace sluice::cli
