#include "worker/store/own/tracked_store.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "transfer/rpc/limits.h"

namespace sluice::worker {
namespace {

using Totals = ObjectStore::Totals;

constexpr std::size_t kKeyBytesShown = 100;

Totals minus(Totals all, Totals part) {
  return {all.bytes - std::min(all.bytes, part.bytes),
          all.objects - std::min(all.objects, part.objects)};
}

// A size that is not valid must not make the sum invalid too.
Totals plus(Totals sum, const ObjectInfo& object) {
  return {sum.bytes + (object.size > control::kLargestSize ? 0 : object.size), sum.objects + 1};
}

}  // namespace

TrackedStore::TrackedStore(ObjectStore& store, FailureLog& failures,
                           std::function<void()> on_report)
    : store_(store), failures_(failures), on_report_(std::move(on_report)) {}

std::optional<ObjectInfo> TrackedStore::look_at(const std::string& key) {
  const std::scoped_lock turn(turn_);
  return observe(key);
}

void TrackedStore::look_at_all(const KnownObjects::IsWanted& is_wanted) {
  const std::scoped_lock turn(turn_);
  std::vector<ObjectInfo> objects = store_.list();
  listed_ = invalid_ = {};
  std::erase_if(objects, [&](const ObjectInfo& object) {
    listed_ = plus(listed_, object);
    if (is_valid(object)) return false;
    invalid_ = plus(invalid_, object);
    return true;
  });
  {
    const std::scoped_lock lock(mutex_);
    known_.observe_all(objects, is_wanted);
  }
  report_totals(listed_);
}

bool TrackedStore::look_at_totals() {
  const std::scoped_lock turn(turn_);
  const Totals all = store_.totals();
  report_totals(all);
  return all != listed_;
}

void TrackedStore::retry() {
  std::unique_lock lock(mutex_);
  known_.offer_again_once();
  std::erase_if(unreadable_, [&](const auto& one) { return !known_.stored_version(one.first); });
  const auto objects = unreadable_;
  lock.unlock();
  for (const auto& [object, why] : objects) {
    if (failures_.attempt([&] { look_at(object.key); })) set_unreadable(object, {});
  }
}

// Reads do not take turns, so that a large store can be sent on several threads.
std::optional<transfer::Payload> TrackedStore::open(const ObjectRef& object) {
  std::optional<ObjectStore::View> view;
  try {
    view = store_.read(object.key);
  } catch (const Error& error) {
    set_unreadable(object, error.what());
    throw;
  }
  std::unique_lock lock(mutex_);
  const std::optional<std::uint64_t> stored_version = known_.stored_version(object);
  lock.unlock();
  if (!view || view->object.version != stored_version) {
    look_at(object.key);
    return {};
  }
  view->object.version = object.version;
  return transfer::Payload{std::move(view->object), std::move(view->parts), std::move(view->owner)};
}

void TrackedStore::keep(const ObjectInfo& object,
                        std::optional<ObjectStore::Reservation> reservation,
                        transfer::Origin origin) {
  const std::scoped_lock turn(turn_);
  ObjectInfo given = object;
  {
    // What takes the place of the application's own value must not be dropped either.
    const std::scoped_lock lock(mutex_);
    given.is_received = !known_.is_own(object.key);
  }
  const bool is_accepted = reservation && store_.accept(given, std::move(*reservation));
  if (!is_accepted) {
    const std::optional<ObjectInfo> held = observe(object.key);
    if (!held || held->version < object.version) {
      throw Error(Errc::refused,
                  fmt::format("the store has not kept \"{}\"", printable(object.key)));
    }
    // The report of the higher version ends a send, but a writer waits for its receipt.
    if (held->version > object.version && origin.kind == transfer::Origin::Kind::drain) return;
  }
  {
    const std::scoped_lock lock(mutex_);
    if (is_accepted) known_.add_received(given);
    add_receipt(reports_, object, origin);
  }
  on_report_();
}

void TrackedStore::erase(const ObjectRef& object) {
  const std::scoped_lock turn(turn_);
  std::unique_lock lock(mutex_);
  if (known_.stored_version(object) && !known_.is_own(object.key)) {
    // The application may have made the copy its own since the last look.
    lock.unlock();
    observe(object.key);
    lock.lock();
  }
  const std::optional<std::uint64_t> stored_version = known_.erase(object);
  lock.unlock();
  if (stored_version) store_.drop(object.key, *stored_version);
}

std::string TrackedStore::why_unreadable(const ObjectRef& object) const {
  const std::scoped_lock lock(mutex_);
  const auto found = unreadable_.find(object);
  return found == unreadable_.end() ? "" : found->second;
}

void TrackedStore::allow_drop(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  known_.allow_drop(key);
}

void TrackedStore::offer_again() {
  const std::scoped_lock lock(mutex_);
  known_.offer_again();
}

bool TrackedStore::has_reported_any() const {
  const std::scoped_lock lock(mutex_);
  return known_.reported_totals().objects > 0;
}

void TrackedStore::report(Report report) {
  {
    const std::scoped_lock lock(mutex_);
    reports_.push_back(std::move(report));
  }
  on_report_();
}

std::vector<ObjectInfo> TrackedStore::reported() const {
  const std::scoped_lock lock(mutex_);
  return known_.reported();
}

std::vector<Report> TrackedStore::take_reports() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(reports_, {});
}

std::optional<ObjectInfo> TrackedStore::observe(const std::string& key) {
  const std::optional<ObjectStore::View> view = store_.read(key);
  std::unique_lock lock(mutex_);
  const Totals before = known_.reported_totals();
  std::optional<ObjectInfo> held = known_.observe(key, view ? &view->object : nullptr);
  told_.unreported = minus(told_.unreported, minus(known_.reported_totals(), before));
  lock.unlock();
  report_changes(false);
  return held;
}

void TrackedStore::report_totals(Totals all) {
  std::unique_lock lock(mutex_);
  const Totals unreported = minus(all, known_.reported_totals());
  lock.unlock();
  const bool differ = unreported != told_.unreported || invalid_ != told_.invalid;
  told_ = {.unreported = unreported, .invalid = invalid_};
  report_changes(differ);
}

void TrackedStore::report_changes(bool even_if_none) {
  std::unique_lock lock(mutex_);
  KnownObjects::Changes changes = known_.take_changes();
  const std::size_t reports_before = reports_.size();
  const auto add_pages = [&](auto& objects, auto field) {
    for (std::size_t i = 0; i < objects.size(); ++i) {
      if (i % control::kPageObjects == 0) reports_.emplace_back(told_);
      (std::get<control::StoreChanged>(reports_.back()).*field).push_back(std::move(objects[i]));
    }
  };
  add_pages(changes.erased, &control::StoreChanged::erased);
  add_pages(changes.written, &control::StoreChanged::written);
  if (reports_.size() == reports_before) {
    if (!even_if_none) return;
    reports_.emplace_back(told_);
  }
  lock.unlock();
  on_report_();
}

void TrackedStore::set_unreadable(const ObjectRef& object, std::string why) {
  {
    const std::scoped_lock lock(mutex_);
    unreadable_.erase(object);
    if (unreadable_.empty()) first_read_failure_ = why;
    reports_.emplace_back(control::Unreadable{object, why.empty() ? why : first_read_failure_});
    if (!why.empty()) unreadable_[object] = std::move(why);
  }
  on_report_();
}

bool TrackedStore::is_valid(const ObjectInfo& object) {
  try {
    control::validate(object);
    return true;
  } catch (const Error& error) {
    failures_.add(
        {error.code(), fmt::format("\"{}\" cannot be saved: {}",
                                   printable(object.key.substr(0, kKeyBytesShown)), error.what())});
    return false;
  }
}

}  // namespace sluice::worker
