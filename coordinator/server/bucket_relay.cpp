#include "coordinator/server/bucket_relay.h"

#include <algorithm>

namespace sluice::server {
namespace {

constexpr const char* kKnowsNoBuckets = "its release of Sluice knows no buckets";

}  // namespace

void BucketRelay::introduce(const Session& session) {
  if (!session.bucket) return tell_of_bucket(session);
  bucket_ = session.id;
  for (const auto& [id, worker] : sessions_.all()) tell_of_bucket(worker);
}

void BucketRelay::tell_of_bucket(const Session& worker) {
  const std::optional<BucketAddress> known = address();
  if (!known || worker.bucket || !worker.live()) return;
  if (!worker.knows_buckets) return context_.post(core::BucketHealth{worker.id, kKnowsNoBuckets});
  sessions_.tell(worker, control::UseBucket{*known});
}

std::optional<BucketAddress> BucketRelay::address() const {
  return bucket() == nullptr ? std::nullopt : bucket()->bucket;
}

bool BucketRelay::admit(const core::Send& send) {
  if (send.to != bucket_ && send.from != bucket_) return true;
  if (!sessions_.at(send.to == bucket_ ? send.from : send.to).knows_buckets) {
    context_.post(core::SendFailed{send.id, kKnowsNoBuckets});
    return false;
  }
  if (send.to != bucket_) return true;
  for (const ObjectRef& object : send.objects) directory_.begin_upload(object);
  return true;
}

void BucketRelay::pass_on(const control::Uploaded& uploaded) {
  sessions_.command(bucket_, uploaded);
}

void BucketRelay::pass_on(const control::Verify& verify) { sessions_.command(bucket_, verify); }

void BucketRelay::pass_on(const Session& from, const control::Download& download) {
  if (!from.bucket) throw Error(Errc::protocol, "only a bucket orders a download");
  sessions_.command(download.receiver, download);
}

// The bucket can erase only what it knows of. A version may also be in a segment that nobody has
// announced: its upload is under way or was given up, or its holder may have drained alone.
bool BucketRelay::retire(const std::string& key, std::uint64_t floor, bool is_removal) {
  if (bucket() == nullptr) return false;
  const std::optional<Directory::Record> record = directory_.find(key);
  const auto may_drain_alone = [this](WorkerId holder) {
    return !sessions_.at(holder).live() || context_.core().open_drain(holder);
  };
  const bool may_be_unannounced = record ? record->bucket.open_uploads > 0 ||
                                               std::ranges::any_of(record->holders, may_drain_alone)
                                         : is_removal || directory_.is_lost(key);
  if (may_be_unannounced) sessions_.tell(*bucket(), control::Tombstone{key, floor});
  return may_be_unannounced || (record && record->bucket.was_in_bucket);
}

void BucketRelay::when_retired(OnRetired then) {
  Session& session = *bucket();
  sessions_.sync(session, [&session, then = std::move(then)](bool confirmed) {
    then(confirmed ? session.not_durable_because : "the bucket's worker is not connected");
  });
}

}  // namespace sluice::server
