#include "coordinator/server/journal/format.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <optional>
#include <string_view>

#include <fmt/core.h>
#include <xxhash.h>

#include "coordinator/server/journal/journal.capnp.h"
#include "transfer/net/frame.h"

namespace sluice::journal {
namespace {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::span<const std::byte>;

constexpr std::string_view kMagic = "SLUICEJ\n";
constexpr std::size_t kHeaderBytes = kMagic.size() + sizeof(kVersion);

struct Prefix {
  std::uint32_t length = 0;
  // Without it, a damaged length would pass for a write that was cut short.
  std::uint32_t length_checksum = 0;
  std::uint64_t checksum = 0;
};

std::uint32_t checksum_of(std::uint32_t length) {
  return static_cast<std::uint32_t>(XXH3_64bits(&length, sizeof(length)));
}

template <typename T>
void append(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

template <typename T>
T load(Bytes bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(value));
  return value;
}

// Copies, because Cap'n Proto needs aligned words.
Value to_words(Bytes bytes) {
  if (bytes.size() % sizeof(std::uint64_t) != 0) throw Error(Errc::corrupt, "a broken word");
  Value words(bytes.size() / sizeof(std::uint64_t));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(words)).begin());
  return words;
}

void check_header(Bytes file) {
  if (std::memcmp(file.data(), kMagic.data(), std::min(file.size(), kMagic.size())) != 0) {
    throw Error(Errc::protocol, "it is not a journal of Sluice");
  }
  if (file.size() < kHeaderBytes) return;
  if (const auto version = load<std::uint64_t>(file.subspan(kMagic.size())); version != kVersion) {
    throw Error(Errc::protocol, fmt::format("it has version {}, and this release reads version {}",
                                            version, kVersion));
  }
}

// Returns nothing if `rest` is what a crash leaves of the last entry. After a loss of power, that
// may end in zeros.
std::optional<Bytes> next_body(Bytes rest) {
  if (rest.size() < sizeof(Prefix)) return {};
  const auto prefix = load<Prefix>(rest);
  rest = rest.subspan(sizeof(Prefix));
  if (prefix.length_checksum == checksum_of(prefix.length)) {
    if (prefix.length > rest.size()) return {};
    const Bytes body = rest.first(prefix.length);
    if (XXH3_64bits(body.data(), body.size()) == prefix.checksum) return body;
    rest = rest.subspan(body.size());
  }
  if (std::ranges::all_of(rest, [](std::byte byte) { return byte == std::byte{}; })) return {};
  throw Error(Errc::corrupt, "a checksum does not match");
}

void apply_entry(Bytes body, Records& records) {
  transfer::read_frame<schema::Entry>(to_words(body), [&](schema::Entry::Reader entry) {
    for (const auto change : entry.getChanges()) {
      const auto name = change.getKey().asChars();
      const auto value = change.getValue();
      const Key key{static_cast<Kind>(change.getKind()), {name.begin(), name.end()}};
      if (value.size() == 0) {
        records.erase(key);
      } else {
        records[key] = to_words(std::as_bytes(std::span(value.begin(), value.size())));
      }
    }
  });
}

}  // namespace

std::string encode_header() {
  std::string header(kMagic);
  append(header, kVersion);
  return header;
}

std::string encode_entry(const Records& changes) {
  capnp::MallocMessageBuilder message;
  auto list = message.initRoot<schema::Entry>().initChanges(static_cast<unsigned>(changes.size()));
  unsigned index = 0;
  for (const auto& [key, value] : changes) {
    auto change = list[index++];
    change.setKind(static_cast<std::uint16_t>(key.kind));
    change.setKey(kj::arrayPtr(key.name.data(), key.name.size()).asBytes());
    if (!value.empty()) change.setValue(kj::arrayPtr(value.data(), value.size()).asBytes());
  }
  const transfer::Frame frame = transfer::to_frame(message);
  const Bytes body = std::as_bytes(std::span(frame));
  if (body.size() > std::numeric_limits<std::uint32_t>::max()) {
    throw Error(Errc::io, "an entry of the journal would pass 4 GiB");
  }

  const auto length = static_cast<std::uint32_t>(body.size());
  std::string entry;
  append(entry, Prefix{length, checksum_of(length), XXH3_64bits(body.data(), body.size())});
  entry.append(reinterpret_cast<const char*>(body.data()), body.size());
  return entry;
}

Contents parse(Bytes file) {
  if (file.empty()) return {};
  check_header(file);
  if (file.size() < kHeaderBytes) return {.torn_bytes = file.size()};

  Contents contents;
  Bytes rest = file.subspan(kHeaderBytes);
  try {
    while (const auto body = next_body(rest)) {
      apply_entry(*body, contents.records);
      rest = rest.subspan(sizeof(Prefix) + body->size());
    }
  } catch (const Error& error) {
    throw Error(Errc::corrupt, fmt::format("the entry at byte {} is damaged: {}",
                                           file.size() - rest.size(), error.what()));
  }
  contents.torn_bytes = rest.size();
  return contents;
}

}  // namespace sluice::journal
