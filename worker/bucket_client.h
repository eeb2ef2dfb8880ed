#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "worker/agent/events.h"
#include "worker/store/bucket/bucket.h"
#include "worker/store/storage.h"

namespace sluice::worker {

// Carries out a worker's uploads, downloads and probes, and checks its access to the bucket. Call
// it from one thread. It answers through `post`, on any thread.
class BucketClient {
 public:
  using Post = std::function<void(Input)>;

  // It finds credentials and checks the bucket in the background.
  BucketClient(BucketAddress address, std::string credentials_command, Storage& storage, Post post,
               Logger log);

  [[nodiscard]] const BucketAddress& address() const { return address_; }

  void upload(const output::StartSend& send);
  void download(const control::Download& download);
  void probe(const control::Probe& probe, std::function<void(std::optional<ProbeResult>)> done);
  void abort(CommandId id);
  // The object has left this worker.
  void forget(const ObjectRef& object);

 private:
  // Why a download has not brought every object, or null.
  using Failure = std::shared_ptr<std::atomic<const char*>>;

  Duration check(const std::stop_token& stop);
  void find_credentials();
  // Throws Error if there are none, which fails the request that asks.
  [[nodiscard]] bucket::Credentials credentials();

  void upload(bucket::Operation& operation, CommandId send, const std::vector<ObjectRef>& objects);
  void upload_what_is_missing(bucket::Operation& operation, const output::StartSend& send);
  void start_download(bucket::Operation& operation, const control::Download& download,
                      const Failure& failure);

  BucketAddress address_;
  std::string credentials_command_;
  Storage& storage_;
  Post post_;
  Logger log_;

  std::mutex mutex_;
  // The segment of the latest upload of each object that is still here.
  std::unordered_map<ObjectRef, std::shared_ptr<const std::string>> uploaded_to_;
  bucket::CredentialSource credentials_;
  Error credentials_error_{Errc::unreachable, "the credentials command has not answered yet"};

  // Only checks use this.
  std::optional<std::string> failure_;

  bucket::Bucket bucket_;
  PeriodicThread checker_;
};

}  // namespace sluice::worker
