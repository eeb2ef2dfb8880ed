#include "coordinator/server/journal/journal.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fcntl.h>

#include "sluice/error.h"

namespace sluice::journal {
namespace {

// A file is rewritten when it has doubled, so each byte is written twice on average.
constexpr std::size_t kSmallestFileRewritten = std::size_t{256} << 10U;

std::string made(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) File(folder + "/..", O_RDONLY).sync();
  if (error) throw Error(Errc::io, fmt::format("cannot make {}: {}", folder, error.message()));
  return folder;
}

Contents read_file(const std::string& path) {
  const std::string bytes = File(path, O_RDONLY | O_CREAT).read_all();
  try {
    return parse(std::as_bytes(std::span(bytes)));
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("cannot use {}: {}; move it away to start without it",
                                          path, error.what()));
  }
}

}  // namespace

Journal::Journal(const std::string& folder, const Logger& log) : path_(folder + "/journal") {
  if (folder.empty()) return;
  if (!folder_.emplace(made(folder), O_RDONLY | O_DIRECTORY).try_lock()) {
    throw Error(Errc::refused, fmt::format("another coordinator is using {}", folder));
  }
  Contents contents = read_file(path_);
  if (contents.torn_bytes > 0) {
    log(LogLevel::warning, "{} ends in {} bytes of an unfinished write, which are dropped", path_,
        contents.torn_bytes);
  }
  records_ = std::move(contents.records);
  rewrite(records_);
}

Records Journal::records() const {
  const std::scoped_lock lock(records_mutex_);
  return records_;
}

void Journal::apply(Records changes) {
  const std::scoped_lock lock(records_mutex_);
  for (auto& [key, value] : changes) {
    if (value.empty() && records_.erase(key) == 0) continue;
    if (!value.empty()) records_[key] = value;
    if (folder_) uncommitted_[key] = std::move(value);
  }
}

void Journal::commit() {
  if (!folder_) return;
  const std::scoped_lock file_lock(file_mutex_);
  const bool whole = !file_ || file_bytes_ >= rewrite_at_bytes_;
  Records changes;
  {
    const std::scoped_lock lock(records_mutex_);
    changes.swap(uncommitted_);
    if (whole) changes = records_;
  }

  try {
    if (whole) return rewrite(changes);
    if (changes.empty()) return;
    const std::string entry = encode_entry(changes);
    file_->write(entry);
    file_->sync();
    file_bytes_ += entry.size();
  } catch (const Error&) {
    file_.reset();
    throw;
  }
}

void Journal::rewrite(const Records& records) {
  // The empty entry keeps the full one from being the last, whose damage would pass for a crash.
  const std::string bytes = encode_header() + encode_entry(records) + encode_entry({});
  file_.emplace(path_ + ".new", O_WRONLY | O_CREAT | O_TRUNC);
  file_->write(bytes);
  file_->sync();
  file_->rename(path_);
  folder_->sync();
  file_bytes_ = bytes.size();
  rewrite_at_bytes_ = std::max(2 * file_bytes_, kSmallestFileRewritten);
}

}  // namespace sluice::journal
