#include "coordinator/server/journal/persistent_state.h"

#include <algorithm>
#include <utility>

namespace sluice::server {
namespace {

using namespace std::chrono_literals;

constexpr Duration kPauseBetweenCommits = 10ms;
constexpr Duration kPauseAfterFailure = 1s;
constexpr std::size_t kMostWaiting = 16'384;

}  // namespace

PersistentState::PersistentState(Context& context, bool durable, std::uint64_t epoch,
                                 std::map<DrainId, std::uint64_t> pages_of_objects)
    : context_(context),
      durable_(durable),
      pages_of_objects_(std::move(pages_of_objects)),
      last_change_(epoch),
      last_committed_(epoch) {
  put(journal::encode_epoch(epoch));
}

void PersistentState::put(journal::Record record) {
  changes_[std::move(record.key)] = std::move(record.value);
  if (durable_) ++last_change_;
}

void PersistentState::put_tombstone(const Tombstones::Digest& key,
                                    std::optional<std::uint64_t> floor) {
  if (durable_) put(journal::encode_tombstone(key, floor));
}

void PersistentState::add_objects(DrainId drain, std::span<const ObjectInfo> objects) {
  while (durable_ && !objects.empty()) {
    const auto page = objects.first(std::min(objects.size(), control::kPageObjects));
    put(journal::encode_page(drain, pages_of_objects_[drain]++, page));
    objects = objects.subspan(page.size());
  }
}

void PersistentState::erase_objects(DrainId drain) {
  const auto pages = pages_of_objects_.extract(drain);
  for (std::uint64_t page = 0; pages && page < pages.mapped(); ++page) {
    put(journal::encode_page(drain, page, {}));
  }
}

void PersistentState::when_durable(Then then) {
  if (last_committed_ == last_change_) return then({});
  if (waiting_.size() == kMostWaiting) return then("too many requests wait for the journal's disk");
  waiting_.emplace_back(last_change_, std::move(then));
}

void PersistentState::on(const input::Committed& event) {
  if (event.commit != committing_) return;
  committing_.reset();
  const bool failed = !event.error.empty();
  if (failed && !failing_) {
    context_.emit(
        output::Log{LogLevel::error, "going on without the journal for now: " + event.error});
  }
  failing_ = failed;
  commit_at_ = context_.now() + (failed ? kPauseAfterFailure : kPauseBetweenCommits);
  if (!failed) last_committed_ = event.commit;
  for (; !waiting_.empty() && waiting_.front().first <= event.commit; waiting_.pop_front()) {
    waiting_.front().second(event.error);
  }
}

void PersistentState::run() {
  if (!changes_.empty()) context_.emit(output::Record{std::exchange(changes_, {})});
  if (wake_at() > context_.now()) return;
  committing_ = last_change_;
  context_.emit(output::Commit{last_change_});
}

TimePoint PersistentState::wake_at() const {
  if (committing_ || last_committed_ == last_change_) return TimePoint::max();
  return waiting_.empty() ? commit_at_ : context_.now();
}

}  // namespace sluice::server
