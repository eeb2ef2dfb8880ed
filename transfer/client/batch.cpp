#include "transfer/client/batch.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "transfer/data/extents.h"
#include "transfer/rpc/missing.h"

namespace sluice::control {
namespace {

// A page takes the coordinator about a millisecond, so nothing else waits long behind it.
constexpr std::size_t kPageItems = 1024;
// A page of puts goes to one worker, so this is also how unevenly a batch may fill the workers.
constexpr std::uint64_t kPageBytes = transfer::kChunkBytes;

template <typename Item>
std::span<const Item> page_at(std::span<const Item> items, std::size_t first) {
  return items.subspan(first, std::min(kPageItems, items.size() - first));
}

// The first item counts even if it is larger than a page.
template <typename Item>
std::span<const Item> within_page_bytes(std::span<const Item> items, const auto& size_of) {
  std::size_t count = 1;
  for (std::uint64_t bytes = size_of(items.front()); count < items.size(); ++count) {
    bytes += size_of(items[count]);
    if (bytes > kPageBytes) break;
  }
  return items.first(count);
}

// Returns nothing if the call throws Error. Single calls then meet that error, or get past it.
template <typename Call>
auto try_page(const Call& call) -> std::optional<decltype(call())> {
  try {
    return call();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void Batch::put(std::span<const PutItem> items, const PutOptions& options) {
  for (std::size_t first = 0; first < items.size();) {
    const auto page = within_page_bytes(page_at(items, first),
                                        [](const PutItem& item) { return item.bytes.size(); });
    const std::vector<bool> done = put_page(page, options);
    for (std::size_t i = 0; i < page.size(); ++i) {
      if (!done[i]) call_for(first + i, [&] { objects_.put(page[i], options); });
    }
    first += page.size();
  }
  throw_failures();
}

std::vector<bool> Batch::put_page(std::span<const PutItem> page, const PutOptions& options) {
  if (fatal_ || page.size() == 1) return std::vector<bool>(page.size());
  BeginPutMany begin{{}, options.recompute, options.worker, options.copies};
  begin.items.reserve(page.size());
  for (const PutItem& item : page) begin.items.push_back({item.key, item.bytes.size()});
  const auto place =
      try_page([&] { return connections_.session.call<Placement>(std::move(begin), deadline_); });
  if (!place) return std::vector<bool>(page.size());

  auto failure = objects_.finish_put(*place, page, options);
  std::vector<bool> done = failure ? std::move(failure->stored) : std::vector(page.size(), true);
  if (!failure) return done;
  // An item must not be stored again after a later one of the same key.
  std::unordered_set<std::string_view> stored_later;
  for (std::size_t i = page.size(); i-- > 0;) {
    if (done[i]) stored_later.insert(page[i].key);
    done[i] = stored_later.contains(page[i].key);
  }
  return done;
}

void Batch::get(std::span<const std::string> keys, const Client::OnObject& on_object) {
  for (std::size_t first = 0; first < keys.size(); first += kPageItems) {
    const auto page = page_at(keys, first);
    const std::vector<bool> done = get_page(page, first, on_object);
    for (std::size_t i = 0; i < page.size(); ++i) {
      std::vector<std::byte> bytes;
      if (!done[i] && call_for(first + i, [&] { bytes = objects_.get(page[i]); })) {
        on_object(first + i, std::move(bytes));
      }
    }
  }
  throw_failures();
}

std::vector<bool> Batch::get_page(std::span<const std::string> page, std::size_t first,
                                  const Client::OnObject& on_object) {
  std::vector<bool> done(page.size());
  if (fatal_) return done;
  Session& session = connections_.session;
  const auto found = try_page(
      [&] { return session.call<Locations>(LocateMany{{page.begin(), page.end()}}, deadline_); });
  if (!found || found->items.size() != page.size()) return done;

  std::vector<std::vector<std::size_t>> by_holder(found->holders.size());
  for (std::size_t i = 0; i < page.size(); ++i) {
    const Locations::Item& item = found->items[i];
    if (item.state != ObjectLocation::State::stored) {
      fail(first + i, missing_key(page[i], item.state == ObjectLocation::State::lost));
      done[i] = true;
    } else if (item.size <= kPageBytes) {
      by_holder[item.holder].push_back(i);
    }
  }

  const auto size_of = [&](std::size_t i) { return found->items[i].size; };
  for (std::size_t holder = 0; holder < by_holder.size(); ++holder) {
    const Endpoint address = session.reach(found->holders[holder]);
    for (std::span<const std::size_t> left = by_holder[holder]; !left.empty();) {
      const auto indexes = within_page_bytes(left, size_of);
      left = left.subspan(indexes.size());
      std::vector<ObjectRef> wanted;
      wanted.reserve(indexes.size());
      for (const std::size_t i : indexes) wanted.push_back({page[i], found->items[i].version});
      const auto contents = try_page(
          [&] { return connections_.data.fetch_many(address, std::move(wanted), deadline_); });
      if (!contents) break;
      for (std::size_t n = 0; n < indexes.size(); ++n) {
        const auto& bytes = (*contents)[n];
        done[indexes[n]] = bytes.has_value();
        if (bytes) on_object(first + indexes[n], {bytes->begin(), bytes->end()});
      }
    }
  }
  return done;
}

std::vector<bool> Batch::remove(std::span<const std::string> keys) {
  std::vector<bool> existed(keys.size());
  for (std::size_t first = 0; first < keys.size(); first += kPageItems) {
    const auto page = page_at(keys, first);
    const auto outcomes = remove_page(page, first);
    for (std::size_t i = 0; i < page.size(); ++i) {
      if (outcomes) {
        existed[first + i] = (*outcomes)[i];
      } else {
        call_for(first + i, [&] { existed[first + i] = objects_.remove(page[i]); });
      }
    }
  }
  throw_failures();
  return existed;
}

// A removal that may have taken effect is not repeated, because the key would seem never to have
// existed.
std::optional<std::vector<bool>> Batch::remove_page(std::span<const std::string> page,
                                                    std::size_t first) {
  if (fatal_) return std::nullopt;
  try {
    auto existed =
        connections_.session.call<Outcomes>(RemoveMany{{page.begin(), page.end()}}, deadline_);
    if (existed.items.size() != page.size()) return std::nullopt;
    return std::move(existed.items);
  } catch (const Error& error) {
    if (error.code() == Errc::invalid_argument || error.code() == Errc::protocol) return {};
    for (std::size_t i = 0; i < page.size(); ++i) fail(first + i, error);
    return std::vector<bool>(page.size());
  }
}

bool Batch::call_for(std::size_t index, const std::function<void()>& call) {
  if (fatal_) {
    failures_.emplace(index, *fatal_);
    return false;
  }
  try {
    call();
    return true;
  } catch (const Error& error) {
    fail(index, error);
    return false;
  }
}

void Batch::fail(std::size_t index, const Error& error) {
  failures_.emplace(index, error);
  const Errc code = error.code();
  if (code == Errc::unreachable || code == Errc::protocol || code == Errc::timed_out)
    fatal_ = error;
}

void Batch::throw_failures() {
  if (!failures_.empty()) throw BatchError(std::move(failures_));
}

}  // namespace sluice::control
