#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/logger.h"
#include "coordinator/server/journal/format.h"

namespace sluice::journal {

// The records that must outlive the coordinator: a map in memory, and its changes in a file that
// is rewritten when most of it is outdated. However the process ends, the next one finds the state
// of some `commit`, no older than the last one that returned.
//
// Thread-safe. Only the constructor and `commit` wait for the disk.
class Journal {
 public:
  // Makes the folder if need be, locks it, and reads what is there. Throws Error if another
  // coordinator has the folder, or if the file is damaged, which is then left as it is. Without a
  // folder, the records are kept in memory alone.
  explicit Journal(const std::string& folder, const Logger& log = {});

  // Those not yet committed are included.
  [[nodiscard]] Records records() const;
  // No commit takes only some of these changes.
  void apply(Records changes);

  // Returns once every earlier change is on the disk. After Errc::io, as from a full disk, the
  // changes are kept for the next call.
  void commit();

 private:
  void rewrite(const Records& records);

  std::string path_;
  std::optional<File> folder_;

  mutable std::mutex records_mutex_;
  Records records_;
  Records uncommitted_;

  // Taken first.
  std::mutex file_mutex_;
  // Empty after a failed write, because nothing may follow a part of an entry.
  std::optional<File> file_;
  std::size_t file_bytes_ = 0;
  std::size_t rewrite_at_bytes_ = 0;
};

}  // namespace sluice::journal
