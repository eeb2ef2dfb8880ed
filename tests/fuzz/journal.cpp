#include <array>

#include "base/check.h"
#include "coordinator/server/journal/format.h"
#include "tests/fuzz/target.h"
#include "transfer/net/buffers.h"

namespace sluice::fuzz {
namespace {

constexpr std::size_t kEntryHeadBytes = 16;

std::uint64_t checksum(std::string_view bytes) {
  return transfer::checksum(std::array{transfer::to_buffer(std::span(bytes))});
}

// Wraps `body` in an entry with valid checksums, which a fuzzer would never guess.
std::string as_entry(std::string_view body) {
  const std::string length = text_of(body.size()).substr(0, 4);
  return length + text_of(checksum(length)).substr(0, 4) + text_of(checksum(body)) +
         std::string(body);
}

journal::Records parse(std::string_view file) {
  return journal::parse(std::as_bytes(std::span(file))).records;
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string entry = journal::encode_entry(
      {{{journal::Kind::machine, "i-1"}, {1, 2}}, {{journal::Kind::tombstone, "key"}, {}}});
  const std::string body = entry.substr(kEntryHeadBytes);
  SLUICE_CHECK(as_entry(body) == entry);
  return {journal::encode_header() + entry + entry, body};
}

void feed(std::string_view input) {
  tolerate([&] { return parse(input); });
  journal::Records records;
  tolerate([&] { records = parse(journal::encode_header() + as_entry(input)); });
  SLUICE_CHECK(parse(journal::encode_header() + journal::encode_entry(records)) == records);
}

}  // namespace sluice::fuzz
