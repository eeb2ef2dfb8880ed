#include "transfer/rpc/limits.h"

#include <algorithm>
#include <string_view>

#include <fmt/core.h>

#include "base/format.h"
#include "base/overloaded.h"
#include "transfer/rpc/utf8.h"

namespace sluice::control {
namespace {

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Errc::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

void check_length(std::string_view what, std::string_view value, std::size_t limit) {
  if (value.empty()) reject("{} must not be empty", what);
  if (value.size() > limit) {
    reject("{} is {} bytes long, and the limit is {}", what, value.size(), limit);
  }
}

void check_key(std::string_view key) { check_length("a key", key, kMaxKeyBytes); }

void check_name(std::string_view what, std::string_view name) {
  check_length(what, name, kMaxNameBytes);
  const std::string shown = printable(as_utf8(name));
  if (shown != name) {
    reject("{} must be UTF-8 text without control characters, unlike \"{}\"", what, shown);
  }
}

void check_worker(std::string_view name) { check_name("a worker's name", name); }

void check_size(std::string_view what, std::uint64_t bytes) {
  if (bytes > kLargestSize) reject("{} is {}, and the limit is 1 PiB", what, format_size(bytes));
}

void check_duration(std::string_view what, std::optional<Duration> duration) {
  if (!duration) return;
  if (*duration < Duration::zero()) reject("{} must not be negative", what);
  if (*duration > kLongestDuration) reject("{} must not be longer than ten years", what);
}

void check_objects(const std::vector<ObjectRef>& objects) {
  for (const ObjectRef& object : objects) check_key(object.key);
}

void check_objects(const std::vector<ObjectInfo>& objects) {
  for (const ObjectInfo& object : objects) validate(object);
}

void check_store_changed(const StoreChanged& changed) {
  check_objects(changed.written);
  check_objects(changed.erased);
  for (const ObjectStore::Totals& totals : {changed.unreported, changed.invalid}) {
    check_size("a store's size", totals.bytes);
  }
}

void check_page(std::size_t items) {
  if (items == 0 || items > kPageObjects) {
    reject("a page must have 1 to {} items, unlike {}", kPageObjects, items);
  }
}

void check_put_item(const auto& item) {
  check_key(item.key);
  check_size("an object's size", item.size);
}

void check_put_options(const auto& put) {
  check_duration("the recompute time", put.recompute);
  if (!put.worker.empty()) check_worker(put.worker);
  if (put.copies != 1 && put.copies != 2) reject("the number of copies must be 1 or 2");
}

void check_value(const std::string& value, std::uint64_t size) {
  if (value.size() != size || size > kMaxRelayedBytes) {
    reject("a value must have its object's size, and at most {} bytes", kMaxRelayedBytes);
  }
}

void check_locations(const Locations& locations) {
  for (const Locations::Item& item : locations.items) {
    if (item.state == ObjectLocation::State::stored && item.holder >= locations.holders.size()) {
      reject("an object's holder is not in the list of holders");
    }
  }
}

void check_notice(const Notice& notice) {
  check_name("a notice's source", notice.source);
  check_duration("the time left", notice.time_left);
}

void check_bucket(const BucketAddress& address) {
  constexpr std::size_t kMaxUrlBytes = 1024;
  check_length("a bucket's URL", address.url, kMaxUrlBytes);
  if (!address.url.starts_with("s3://")) reject("a bucket's URL must begin with s3://");
  check_name("a bucket's region", address.region);
}

void check_machine(const std::string& machine, const Site& site) {
  if (!machine.empty()) check_name("a machine's id", machine);
  if (!site.zone.empty()) check_name("a zone", site.zone);
  check_duration("a worker's shortest notice", site.shortest_notice);
}

void check_join(const Join& join) {
  if (join.bucket) check_bucket(*join.bucket);
  if (join.worker == 0) reject("a worker's incarnation must not be 0");
  check_worker(join.name);
  check_machine(join.machine, join.site);
  if (join.memory == 0) reject("a worker's memory must not be 0");
  check_size("a worker's memory", join.memory);
  check_name("a worker's host", join.address.host);
  check_duration("a worker's notice", join.grace);
  for (const Notice& notice : join.learnt) check_notice(notice);
}

void check_probe_result(const ProbeResult& result) {
  check_duration("a round trip", result.round_trip);
  for (const Sample& sample : {result.bulk, result.small}) {
    check_size("a probe's size", sample.bytes);
    check_duration("a probe's time", sample.elapsed);
  }
}

}  // namespace

void validate(const ObjectInfo& object) {
  check_key(object.key);
  check_size("an object's size", object.size);
  check_duration("the recompute time", object.recompute);
  // Later versions are counted on from this one, and must not wrap around.
  if (object.version > INT64_MAX) reject("a version must be below 2^63, unlike {}", object.version);
}

void validate(const Message& message) {
  std::visit(Overloaded{
                 [](const Join& in) { check_join(in); },
                 [](const MachineIdentified& in) { check_machine(in.machine, in.site); },
                 [](const Load& in) {
                   check_size("the tasks' output", in.task_output_bytes);
                   check_size("a checkpoint's size", in.checkpoint_bytes);
                 },
                 [](const StoreChanged& in) { check_store_changed(in); },
                 [](const Find& in) { std::ranges::for_each(in.keys, check_key); },
                 [](const Stored& in) { check_objects(in.objects); },
                 [](const Held& in) { check_objects(in.objects); },
                 [](const Notice& in) { check_notice(in); },
                 [](const Fallback& in) {
                   for (const Notice& notice : in.notices) check_notice(notice);
                 },
                 [](const Withdraw& in) { check_name("a notice's source", in.source); },
                 [](const Probed& in) {
                   if (in.result) check_probe_result(*in.result);
                 },
                 [](const Admission& in) { check_duration("the time for tasks", in.within); },
                 [](const Probe& in) { check_duration("a probe's time", in.duration); },
                 [](const Send& in) { check_objects(in.objects); },
                 [](const Erase& in) { check_objects(in.objects); },
                 [](const UseBucket& in) { check_bucket(in.address); },
                 [](const Uploaded& in) { check_name("a segment's name", in.segment); },
                 [](const Verify& in) { check_objects(in.objects); },
                 [](const Tombstone& in) { check_key(in.key); },
                 [](const Store& in) {
                   validate(in.object);
                   check_value(in.value, in.object.size);
                 },
                 [](const BeginPut& in) {
                   check_put_item(in);
                   check_put_options(in);
                   if (in.value) check_value(*in.value, in.size);
                 },
                 [](const BeginPutMany& in) {
                   check_page(in.items.size());
                   for (const BeginPutMany::Item& item : in.items) check_put_item(item);
                   check_put_options(in);
                 },
                 [](const OneOf<Locate, Describe, Remove> auto& in) { check_key(in.key); },
                 [](const OneOf<LocateMany, RemoveMany> auto& in) {
                   check_page(in.keys.size());
                   std::ranges::for_each(in.keys, check_key);
                 },
                 [](const Locations& in) { check_locations(in); },
                 [](const List& in) {
                   check_page(in.limit);
                   if (!in.prefix.empty()) check_length("a prefix", in.prefix, kMaxKeyBytes);
                 },
                 [](const Drain& in) {
                   for (const std::string& name : in.workers) check_worker(name);
                   check_duration("the time for a drain", in.within);
                 },
                 [](const Inspection& in) {
                   check_duration("the margin", in.margin);
                   if (in.bucket) check_bucket(*in.bucket);
                   if (!(in.safety_factor >= 1)) reject("the safety factor must be at least 1");
                   if (!(in.max_bandwidth.value_or(1) >= 1)) {
                     reject("the most bandwidth must be at least 1 byte a second");
                   }
                 },
                 [](const Cancel& in) { check_worker(in.worker); },
                 [](const Expect& in) { check_duration("the time until workers join", in.in); },
                 [](const Demand& in) {
                   if (in.tasks_per_machine == 0) reject("a machine must take at least one task");
                 },
                 [](const Why& in) {
                   if (!in.name.empty()) check_name("a name", in.name);
                 },
                 [](const auto&) {},
             },
             message);
}

}  // namespace sluice::control
