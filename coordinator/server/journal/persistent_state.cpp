#include "coordinator/server/journal/persistent_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "coordinator/server/directory/writes.h"
#include "coordinator/server/journal/state.capnp.h"
#include "transfer/net/frame.h"
#include "transfer/rpc/codec.h"
#include "transfer/rpc/status_json.h"

namespace sluice::server {
namespace {

using namespace std::chrono_literals;
using journal::Kind;

constexpr std::size_t kReportsKept = 2000;

journal::Value encode_number(std::uint64_t number) {
  capnp::MallocMessageBuilder message(4);
  message.initRoot<schema::Number>().setValue(number);
  return transfer::to_frame(message);
}

std::uint64_t decode_number(const journal::Value& value) {
  return transfer::read_frame<schema::Number>(value, [](auto in) { return in.getValue(); });
}

journal::Key key_of(const Tombstones::Digest& digest) {
  return {Kind::grave, {reinterpret_cast<const char*>(digest.data()), sizeof digest}};
}

journal::Key key_of(DrainId drain) { return {Kind::drain, std::to_string(drain)}; }

journal::Key key_of(DrainId drain, std::uint64_t page) {
  return {Kind::stock, fmt::format("{}/{}", drain, page)};
}

DrainId drain_in(const std::string& name) { return std::strtoull(name.c_str(), nullptr, 10); }

}  // namespace

// Microseconds of Unix time keep versions rising across restarts, and exact in any reader of JSON.
PersistentState::PersistentState(journal::Journal* journal, Logger log)
    : journal_(journal),
      log_(std::move(log)),
      epoch_(std::chrono::system_clock::now().time_since_epoch() / 1us) {
  if (journal_ == nullptr) return;
  for (const auto& [name, value] : journal_->read(Kind::epoch)) {
    epoch_ = std::max(epoch_, decode_number(value) + Writes::kVersionsPerEpoch);
    is_restart_ = true;
  }
  for (const auto& [name, value] : journal_->read(Kind::drain)) reports_.insert(drain_in(name));
  for (const auto& [name, value] : journal_->read(Kind::stock)) ++stock_pages_[drain_in(name)];
  journal_->put({Kind::epoch}, encode_number(epoch_));
  journal_->commit();
  committer_ = std::jthread(std::bind_front(&PersistentState::commit_in_background, this));
}

DrainId PersistentState::last_drain() const { return reports_.empty() ? 0 : *reports_.rbegin(); }

void PersistentState::keep(Tombstones& tombstones) {
  if (journal_ == nullptr) return;
  for (const auto& [name, value] : journal_->read(Kind::grave)) {
    Tombstones::Digest digest{};
    std::memcpy(digest.data(), name.data(), std::min(name.size(), sizeof digest));
    tombstones.add(digest, decode_number(value));
  }
  tombstones.watch([this](const Tombstones::Digest& digest, std::optional<std::uint64_t> floor) {
    if (floor) return put(key_of(digest), encode_number(*floor));
    journal_->erase(key_of(digest));
  });
}

std::vector<PersistentState::Drain> PersistentState::drains() const {
  if (journal_ == nullptr) return {};
  std::map<DrainId, std::vector<ObjectInfo>> stocks;
  for (const auto& [name, value] : journal_->read(Kind::stock)) {
    const control::Message page = control::decode(value).message;
    if (const auto* held = std::get_if<control::Held>(&page)) {
      std::vector<ObjectInfo>& stock = stocks[drain_in(name)];
      stock.insert(stock.end(), held->objects.begin(), held->objects.end());
    }
  }
  std::vector<Drain> drains;
  for (const auto& [name, value] : journal_->read(Kind::drain)) {
    Drain& drain = drains.emplace_back(transfer::read_frame<schema::Drain>(value, [](auto in) {
      return Drain{control::parse_report(in.getReport().cStr()), in.getProcess()};
    }));
    if (auto stock = stocks.extract(drain.report.id)) drain.stock = std::move(stock.mapped());
  }
  return drains;
}

void PersistentState::put_report(const DrainReport& report, WorkerId process) {
  if (journal_ == nullptr) return;
  capnp::MallocMessageBuilder message;
  auto out = message.initRoot<schema::Drain>();
  out.setReport(control::report_to_json(report));
  out.setProcess(process);
  put(key_of(report.id), transfer::to_frame(message));

  reports_.insert(report.id);
  if (reports_.size() <= kReportsKept) return;
  const DrainId oldest = reports_.extract(reports_.begin()).value();
  erase_stock(oldest);
  journal_->erase(key_of(oldest));
}

void PersistentState::open_drain(const DrainReport& report, WorkerId process,
                                 std::span<const ObjectInfo> stock) {
  if (journal_ == nullptr) return;
  // An earlier run may have died between the pages and the report of a drain with this id.
  if (!reports_.contains(report.id)) erase_stock(report.id);
  // A worker that has just returned may not have said yet what it holds.
  if (!stock.empty()) put_pages(report.id, stock);
  put_report(report, process);
}

void PersistentState::add_stock(DrainId drain, std::span<const ObjectInfo> objects) {
  if (journal_ == nullptr) return;
  put_pages(drain, objects);
  commit_soon();
}

// No objects make an empty page, which says that they were listed.
void PersistentState::put_pages(DrainId drain, std::span<const ObjectInfo> objects) {
  do {
    const auto page = objects.first(std::min(objects.size(), control::kPageObjects));
    journal_->put(key_of(drain, stock_pages_[drain]++),
                  control::encode(control::Held{{page.begin(), page.end()}}));
    objects = objects.subspan(page.size());
  } while (!objects.empty());
}

void PersistentState::erase_stock(DrainId drain) {
  const auto pages = stock_pages_.extract(drain);
  for (std::uint64_t page = 0; pages && page < pages.mapped(); ++page) {
    journal_->erase(key_of(drain, page));
  }
}

void PersistentState::commit() {
  if (journal_ == nullptr) return;
  std::optional<Error> failure;
  try {
    journal_->commit();
  } catch (const Error& error) {
    failure = error;
  }
  const std::scoped_lock lock(mutex_);
  if (failure && !failing_) {
    log_(LogLevel::error, "going on without the journal for now: {}", failure->what());
  }
  failing_ = failure.has_value();
  dirty_ |= failing_;
}

void PersistentState::put(const journal::Key& key, journal::Value value) {
  journal_->put(key, std::move(value));
  commit_soon();
}

void PersistentState::commit_soon() {
  const std::scoped_lock lock(mutex_);
  dirty_ = true;
  changed_.notify_one();
}

void PersistentState::commit_in_background(const std::stop_token& stop) {
  for (bool last = false; !last;) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, failing_ ? 1000ms : 10ms, [] { return false; });
    changed_.wait(lock, stop, [this] { return dirty_; });
    last = stop.stop_requested();
    dirty_ = false;
    lock.unlock();
    commit();
  }
}

}  // namespace sluice::server
