#include "worker/bucket_client.h"

#include <map>
#include <utility>

#include "worker/store/bucket/address.h"
#include "worker/store/bucket/check.h"
#include "worker/store/bucket/download.h"
#include "worker/store/bucket/format.h"
#include "worker/store/bucket/probe.h"

namespace sluice::worker {

BucketClient::BucketClient(BucketAddress address, std::string credentials_command, Storage& storage,
                           Post post, Logger log)
    : address_(std::move(address)),
      credentials_command_(std::move(credentials_command)),
      storage_(storage),
      post_(std::move(post)),
      log_(std::move(log)),
      bucket_({bucket::with_own_endpoint(address_), [this] { return credentials(); },
               bucket::variable("AWS_CA_BUNDLE")},
              bucket::kNativeFolder),
      checker_({}, std::bind_front(&BucketClient::check, this)) {}

Duration BucketClient::check(const std::stop_token& stop) {
  std::string failure;
  try {
    find_credentials();
    bucket::check_as_worker(bucket_.s3, bucket_.folder, stop);
  } catch (const Error& error) {
    failure = error.what();
  }
  if (stop.stop_requested()) return {};
  if (std::exchange(failure_, failure) != failure) {
    post_(control::BucketHealth{failure});
    failure.empty() ? log_(LogLevel::info, "this worker can park in {}", address_.url)
                    : log_(LogLevel::error, "this worker cannot park in the bucket: {}", failure);
  }
  return failure.empty() ? bucket::kCheckEvery : bucket::kCheckAfterFailure;
}

void BucketClient::find_credentials() {
  // Only this thread writes the source, so it reads it without the lock.
  if (credentials_) return;
  try {
    bucket::CredentialSource found = bucket::find_credentials(credentials_command_, log_);
    const std::scoped_lock lock(mutex_);
    credentials_ = std::move(found);
  } catch (const Error& error) {
    const std::scoped_lock lock(mutex_);
    credentials_error_ = error;
    throw;
  }
}

bucket::Credentials BucketClient::credentials() {
  const std::scoped_lock lock(mutex_);
  if (!credentials_) throw Error(credentials_error_);
  return credentials_();
}

void BucketClient::upload(const output::StartSend& send) {
  const SendTag tag = send.tag;
  const auto operation = bucket_.pool.begin(
      tag.id,
      {[this, tag](std::optional<Error> error) { post_(input::SendEnded{tag, std::move(error)}); },
       [this, tag] { post_(control::SendBusy{tag.id}); }});
  // The objects are opened in the pool, because an own store may take any time.
  operation->add([this, &operation = *operation, send](const bucket::Control&) {
    if (send.tag.id >= control::kSoloSend) return upload_what_is_missing(operation, send);
    upload(operation, send.tag.id, send.objects);
  });
}

// An object that has been erased here meanwhile needs no copy.
void BucketClient::upload(bucket::Operation& operation, CommandId send,
                          const std::vector<ObjectRef>& objects) {
  std::vector<transfer::Payload> payloads;
  for (const ObjectRef& object : objects) {
    auto payload = storage_.source().open(object);
    if (!payload) continue;
    payloads.push_back(std::move(*payload));
    const std::scoped_lock lock(mutex_);
    uploaded_to_.try_emplace(object);
  }
  const auto on_segment = [this, send](const std::string& name, const auto& uploaded) {
    const auto segment = std::make_shared<const std::string>(name);
    std::unique_lock lock(mutex_);
    for (const ObjectRef& object : uploaded) {
      if (const auto it = uploaded_to_.find(object); it != uploaded_to_.end()) it->second = segment;
    }
    lock.unlock();
    post_(control::Uploaded{send, name});
  };
  bucket_.uploader.upload(operation, std::move(payloads), on_segment);
}

// A solo drain offers each object again and again. One is not uploaded again while its segment is
// there, and nothing in that has been erased.
void BucketClient::upload_what_is_missing(bucket::Operation& operation,
                                          const output::StartSend& send) {
  std::map<std::string, std::vector<ObjectRef>> by_segment;
  std::unique_lock lock(mutex_);
  for (const ObjectRef& object : send.objects) {
    const auto found = uploaded_to_.find(object);
    by_segment[found != uploaded_to_.end() && found->second ? *found->second : ""].push_back(
        object);
  }
  lock.unlock();
  if (const auto fresh = by_segment.extract("")) upload(operation, 0, fresh.mapped());
  for (auto& entry : by_segment) {
    operation.add([this, &operation, entry = std::move(entry)](const bucket::Control& control) {
      const auto names = bucket_.s3.list(entry.first, control);
      if (!names.contains(entry.first) ||
          names.contains(entry.first + std::string(bucket::kErasedSuffix))) {
        upload(operation, 0, entry.second);
      }
    });
  }
}

// Even the reservations are made in the pool, because an own store may take any time.
void BucketClient::download(const control::Download& download) {
  const CommandId send = download.send;
  const auto failure = std::make_shared<Failure::element_type>(nullptr);
  const auto on_end = [this, send, failure](const std::optional<Error>& error) {
    if (error ? error->code() == Errc::cancelled : *failure == nullptr) return;
    post_(control::SendFailed{send, error ? error->what() : failure->load()});
  };
  const auto operation =
      bucket_.pool.begin(send, {on_end, [this, send] { post_(control::SendBusy{send}); }});
  operation->add([this, &operation = *operation, download, failure](const bucket::Control&) {
    start_download(operation, download, failure);
  });
}

void BucketClient::start_download(bucket::Operation& operation, const control::Download& download,
                                  const Failure& failure) {
  const transfer::Origin origin{transfer::Origin::Kind::drain, download.send};
  std::vector<transfer::Slot> held;
  std::vector<bucket::Download> objects;
  for (const ParkedObject& parked : download.objects) {
    std::optional<transfer::Slot> slot = storage_.reserve(parked.object, origin);
    if (!slot) {
      *failure = "the receiver has no room";
    } else if (slot->complete) {
      held.push_back(std::move(*slot));
    } else {
      objects.push_back({parked, slot->bytes, std::move(slot->owner)});
    }
  }
  if (!held.empty()) storage_.commit(std::move(held), origin);

  const auto on_downloaded = [this, origin, failure](auto intact, const auto& damaged) {
    std::vector<transfer::Slot> slots;
    slots.reserve(intact.size());
    for (bucket::Download& one : intact) {
      slots.push_back({std::move(one.parked.object), one.into, std::move(one.owner)});
    }
    storage_.commit(std::move(slots), origin);
    if (damaged.empty()) return;
    control::Verify verify;
    for (const bucket::Download& one : damaged) {
      verify.objects.push_back(ref_of(one.parked.object));
    }
    post_(std::move(verify));
    *failure = "an object in the bucket is missing or damaged";
  };
  bucket::download(bucket_.s3, operation, std::move(objects), on_downloaded);
}

void BucketClient::probe(const control::Probe& probe,
                         std::function<void(std::optional<ProbeResult>)> done) {
  bucket::probe(bucket_, probe.duration, probe.most_bytes, std::move(done));
}

void BucketClient::abort(CommandId id) { bucket_.pool.abort(id); }

void BucketClient::forget(const ObjectRef& object) {
  const std::scoped_lock lock(mutex_);
  uploaded_to_.erase(object);
}

}  // namespace sluice::worker
