#include "transfer/data/messages.h"

#include "tests/support/failure.h"

namespace sluice::transfer {
namespace {

TEST(DataMessage, IsRefusedIfMalformedOrPastALimit) {
  Frame truncated = encode(Fetch{{"key", 1}});
  truncated.pop_back();
  EXPECT_FAILS_WITH(decode(truncated), "malformed");
  EXPECT_FAILS_WITH(decode(Frame(4, ~std::uint64_t{0} - 1)), "malformed");
  EXPECT_FAILS_WITH(decode(encode(Fetch{{std::string(kMaxKeyBytes + 1, 'k'), 1}})), "too long");
  EXPECT_FAILS_WITH(decode(encode(Chunk{.bytes = kMaxChunkBytes + 1})), "too large");
  EXPECT_FAILS_WITH(decode(encode(Offer{.chunk_bytes = 0})), "chunk size");
}

}  // namespace
}  // namespace sluice::transfer
