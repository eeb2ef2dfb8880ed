#include <algorithm>
#include <mutex>

#include "coordinator/core/events.h"
#include "python/binding/parcel.h"
#include "worker/store/bucket/address.h"
#include "worker/store/bucket/catalog.h"
#include "worker/store/bucket/check.h"
#include "worker/store/bucket/probe.h"
#include "worker/store/bucket/reader.h"

// Binds the bucket for Dask. Its objects are parcels, which only their versions tell apart.
namespace sluice::python {
namespace {

using namespace nb::literals;
using Versions = std::vector<std::uint64_t>;

// Python sets the credentials ahead of time, since Sluice's threads never take the GIL.
class SharedCredentials {
 public:
  void set(std::string key_id, std::string secret, std::string session_token) {
    const std::scoped_lock lock(state_->mutex);
    state_->credentials = {std::move(key_id), std::move(secret), std::move(session_token)};
  }

  [[nodiscard]] bucket::CredentialSource source() const {
    return [state = state_] {
      const std::scoped_lock lock(state->mutex);
      return state->credentials;
    };
  }

 private:
  struct State {
    std::mutex mutex;
    bucket::Credentials credentials;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

struct BucketBusy {
  CommandId id = 0;
};

struct SegmentUploaded {
  CommandId id = 0;
  std::string segment;
};

struct BucketEnded {
  CommandId id = 0;
  std::optional<Error> error;
  Versions damaged;
};

struct ParcelsParked {
  Versions versions;
};

struct ParcelDamaged {
  std::uint64_t version = 0;
};

using BoundBucket = Running<bucket::Bucket>;
using BoundCatalog = Running<bucket::Catalog>;

ObjectRef parcel_of(std::uint64_t version) { return {kParcelKey, version}; }

void create_bucket(BoundBucket* self, std::shared_ptr<Mailbox> mailbox,
                   const BucketAddress& address, const SharedCredentials& credentials,
                   const std::string& ca_bundle) {
  BoundBucket bound(std::move(mailbox));
  bound.start(bucket::Access{bucket::with_own_endpoint(address), credentials.source(), ca_bundle},
              bucket::kDaskFolder);
  new (self) BoundBucket(std::move(bound));
}

void check(const BoundBucket& self) {
  const auto store = self.get();
  const GilRelease unlocked;
  bucket::check_as_worker(store->s3, store->folder, {});
}

void upload(const BoundBucket& self, CommandId id, const Versions& versions,
            const nb::list& parcels) {
  const auto store = self.get();
  Mailbox& mailbox = self.mailbox();
  std::vector<transfer::Payload> payloads;
  for (const nb::handle buffers : parcels) {
    payloads.push_back(make_parcel(buffers, versions.at(payloads.size()), mailbox));
  }
  const auto operation = store->pool.begin(
      id, {[&mailbox, id](auto error) { mailbox.post_message(BucketEnded{id, std::move(error)}); },
           [&mailbox, id] { mailbox.post_message(BucketBusy{id}); }});
  store->uploader.upload(*operation, std::move(payloads),
                         [&mailbox, id](const auto& name, const auto&) {
                           mailbox.post_message(SegmentUploaded{id, name});
                         });
}

void download(const BoundBucket& self, CommandId id, const std::vector<ParkedObject>& objects,
              const nb::list& buffers) {
  const auto store = self.get();
  Mailbox& mailbox = self.mailbox();
  auto views = std::make_unique<std::deque<Buffer>>();
  std::vector<bucket::Download> downloads;
  for (const ParkedObject& parked : objects) {
    const auto into =
        views->emplace_back(buffers[downloads.size()], Buffer::Access::write).writable_bytes();
    if (into.size() != parked.object.size) throw nb::value_error("a buffer has the wrong size");
    downloads.push_back({parked, into});
  }
  const std::shared_ptr<void> owner = mailbox.share(std::move(views));
  for (bucket::Download& one : downloads) one.owner = owner;

  const auto damage = std::make_shared<std::pair<std::mutex, Versions>>();
  const auto on_end = [&mailbox, id, damage](std::optional<Error> error) {
    mailbox.post_message(BucketEnded{id, std::move(error), std::move(damage->second)});
  };
  const auto operation =
      store->pool.begin(id, {on_end, [&mailbox, id] { mailbox.post_message(BucketBusy{id}); }});
  bucket::download(store->s3, *operation, std::move(downloads),
                   [damage](const auto&, const auto& damaged) {
                     const std::scoped_lock lock(damage->first);
                     for (const bucket::Download& one : damaged)
                       damage->second.push_back(one.parked.object.version);
                   });
}

void probe_bucket(const BoundBucket& self, CommandId id, Duration duration,
                  std::uint64_t most_bytes) {
  bucket::probe(*self.get(), duration, most_bytes, [&mailbox = self.mailbox(), id](auto result) {
    mailbox.post_message(core::Probed{id, result});
  });
}

void create_catalog(BoundCatalog* self, std::shared_ptr<Mailbox> mailbox,
                    const BucketAddress& address, const SharedCredentials& credentials,
                    const std::string& ca_bundle) {
  BoundCatalog bound(std::move(mailbox));
  Mailbox& box = bound.mailbox();
  bound.start(bucket::Access{address, credentials.source(), ca_bundle}, bucket::kDaskFolder,
              Logger(box.log_sink()));
  const auto on_stored = [&box](const std::vector<ObjectInfo>& objects, CommandId /*send*/) {
    ParcelsParked parked;
    for (const ObjectInfo& object : objects) parked.versions.push_back(object.version);
    box.post_message(std::move(parked));
  };
  bound.get()->listen({on_stored, [&box](const ObjectRef& object) {
                         box.post_message(ParcelDamaged{object.version});
                       }});
  on_stored(bound.get()->list(), 0);
  new (self) BoundCatalog(std::move(bound));
}

void erase(const BoundCatalog& self, const Versions& versions) {
  for (const std::uint64_t version : versions) self.get()->erase(parcel_of(version));
}

void verify(const BoundCatalog& self, const Versions& versions) {
  std::vector<ObjectRef> objects;
  std::ranges::transform(versions, std::back_inserter(objects), parcel_of);
  bucket::verify(*self.get(), objects, Logger(self.mailbox().log_sink()));
}

void bind_bucket_messages(nb::module_& module) {
  nb::class_<BucketBusy>(module, "BucketBusy").def_ro("id", &BucketBusy::id);
  nb::class_<SegmentUploaded>(module, "SegmentUploaded")
      .def_ro("id", &SegmentUploaded::id)
      .def_ro("segment", &SegmentUploaded::segment);
  nb::class_<BucketEnded>(module, "BucketEnded")
      .def_ro("id", &BucketEnded::id)
      .def_ro("damaged", &BucketEnded::damaged)
      .def_prop_ro("error", [](const BucketEnded& ended) -> nb::object {
        return ended.error ? to_python(*ended.error) : nb::none();
      });
  nb::class_<ParcelsParked>(module, "ParcelsParked").def_ro("versions", &ParcelsParked::versions);
  nb::class_<ParcelDamaged>(module, "ParcelDamaged").def_ro("version", &ParcelDamaged::version);
}

}  // namespace

void bind_bucket(nb::module_& module) {
  bind_bucket_messages(module);
  module.def("parse_bucket_address",
             [](const std::string& url) { return bucket::parse_address(url); });
  module.attr("BUCKET_CHECK_SECONDS") = to_seconds(bucket::kCheckEvery);
  module.attr("BUCKET_RECHECK_SECONDS") = to_seconds(bucket::kCheckAfterFailure);

  nb::class_<SharedCredentials>(module, "Credentials")
      .def(nb::init<>())
      .def("set", &SharedCredentials::set, "key_id"_a, "secret"_a, "session_token"_a);

  nb::class_<BoundBucket>(module, "Bucket")
      .def("__init__", create_bucket, "mailbox"_a, "address"_a, "credentials"_a, "ca_bundle"_a)
      .def("check", check)
      .def("upload", upload, "id"_a, "versions"_a, "parcels"_a)
      .def("download", download, "id"_a, "objects"_a, "buffers"_a)
      .def("probe", probe_bucket, "id"_a, "duration"_a, "most_bytes"_a)
      .def(
          "abort", [](const BoundBucket& self, CommandId id) { self.get()->pool.abort(id); },
          "id"_a)
      .def("close", &BoundBucket::close);

  nb::class_<BoundCatalog>(module, "Catalog")
      .def("__init__", create_catalog, "mailbox"_a, "address"_a, "credentials"_a, "ca_bundle"_a)
      .def(
          "adopt",
          [](const BoundCatalog& self, const std::string& segment) {
            self.get()->adopt(segment, 0);
          },
          "segment"_a)
      .def(
          "find",
          [](const BoundCatalog& self, std::uint64_t version) {
            return self.get()->find(parcel_of(version));
          },
          "version"_a)
      .def("erase", erase, "versions"_a)
      .def("verify", verify, "versions"_a)
      .def("scan_soon", [](const BoundCatalog& self) { self.get()->scan_soon(); })
      .def_prop_ro("has_lost_prefix",
                   [](const BoundCatalog& self) { return self.get()->has_lost_prefix(); })
      .def_prop_ro("failure",
                   [](const BoundCatalog& self) { return lenient_str(self.get()->failure()); })
      .def("close", &BoundCatalog::close);
}

}  // namespace sluice::python
