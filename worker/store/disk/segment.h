#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "worker/store/disk/folder.h"
#include "worker/store/disk/format.h"

namespace sluice::parking {

// One file of records, mapped into memory. It only grows at its end, and gives the disk back the
// pages between the extents that are in use. Thread-safe.
class Segment {
 public:
  // Makes a new file, which may grow to `capacity`.
  static std::shared_ptr<Segment> create(std::shared_ptr<Folder> folder, std::uint64_t capacity);
  // Opens an old file, which takes no more records. Those in `scan` are in use.
  static std::shared_ptr<Segment> load(std::shared_ptr<Folder> folder, SegmentId id, Scan& scan);

  Segment(std::shared_ptr<Folder> folder, SegmentId id) : folder_(std::move(folder)), id_(id) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  // Deletes the file if no extent is in use.
  ~Segment();

  // Returns the offset of a new extent, whose disk blocks are allocated so that writing to it
  // cannot fault. Returns nothing once the segment is full, and throws Error if the disk is.
  [[nodiscard]] std::optional<std::uint64_t> append(std::uint64_t bytes);
  void release(std::uint64_t offset);

  [[nodiscard]] SegmentId id() const { return id_; }
  [[nodiscard]] std::span<std::byte> bytes(std::uint64_t offset, std::uint64_t size) const {
    return map_.subspan(offset, size);
  }
  // Reads the range from disk. Returns false where touching it would raise SIGBUS.
  [[nodiscard]] bool page_in(std::uint64_t offset, std::uint64_t size) const;
  // Throws Error if the disk fails.
  void sync() const;

 private:
  void map(const File& file, std::uint64_t size);
  void allocate_up_to(std::uint64_t end);
  void punch(std::uint64_t begin, std::uint64_t end) const;

  std::shared_ptr<Folder> folder_;
  SegmentId id_;
  std::span<std::byte> map_;

  std::mutex mutex_;
  File growing_;  // closed once the segment is full
  std::uint64_t end_ = 0;
  std::uint64_t allocated_ = 0;
  std::map<std::uint64_t, std::uint64_t> extents_;  // their ends, by their offsets
};

}  // namespace sluice::parking
