#pragma once

#include <functional>
#include <optional>
#include <string>

#include "coordinator/server/directory/directory.h"
#include "coordinator/server/sessions.h"

namespace sluice::server {

// Passes messages between the workers and the one that stands for the bucket, and keeps removed
// versions from coming back out of the bucket. No object's bytes pass here.
class BucketRelay {
 public:
  // Hears why the version may still come back in a new fleet, or an empty text.
  using OnRetired = std::function<void(const std::string& error)>;

  BucketRelay(Context& context, Sessions& sessions, Directory& directory)
      : context_(context), sessions_(sessions), directory_(directory) {}

  // The session has become live. It learns of the bucket, or if it is the bucket, all others do.
  void introduce(const Session& session);
  [[nodiscard]] std::optional<BucketAddress> address() const;

  // Returns false if the Send cannot be made, and has been failed.
  [[nodiscard]] bool admit(const core::Send& send);
  void pass_on(const control::Uploaded& uploaded);
  void pass_on(const Session& from, const control::Download& download);
  void pass_on(const control::Verify& verify);

  // Call it before the key's present version is removed or replaced, and no version below `floor`
  // is to count any more. If it returns true, call `when_retired` after the change is published.
  [[nodiscard]] bool retire(const std::string& key, std::uint64_t floor, bool is_removal);
  void when_retired(OnRetired then);
  // Undoes `retire`, because an application has written the key again.
  void revive(const std::string& key) { sessions_.command(bucket_, control::Tombstone{key, 0}); }

 private:
  [[nodiscard]] Session* bucket() const { return sessions_.find(bucket_); }
  void tell_of_bucket(const Session& worker);

  Context& context_;
  Sessions& sessions_;
  Directory& directory_;
  WorkerId bucket_ = 0;
};

}  // namespace sluice::server
