#include "transfer/net/tls.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include <gtest/gtest.h>

#include "transfer/net/buffers.h"

namespace sluice::transfer {
namespace {

// Returns how many bytes of ciphertext it has moved.
std::size_t move_ciphertext(TlsSession& from, TlsSession& to) {
  const iovec bytes = from.ciphertext().outgoing();
  const iovec space = to.ciphertext().incoming();
  const std::size_t size = std::min(bytes.iov_len, space.iov_len);
  if (size > 0) std::memcpy(space.iov_base, bytes.iov_base, size);
  from.ciphertext().sent(size);
  to.ciphertext().received(size);
  return size;
}

struct Tls : ::testing::Test {
  void SetUp() override {
    for (int flight = 0; flight < 2; ++flight) {
      std::ignore = client.handshake();
      move_ciphertext(client, server);
      std::ignore = server.handshake();
      move_ciphertext(server, client);
    }
    ASSERT_TRUE(client.handshake() && server.handshake());
  }

  // Returns the size of the ciphertext.
  std::size_t send_record(std::uint64_t value) {
    std::uint64_t received = 0;
    EXPECT_EQ(client.encrypt(Buffers{to_buffer(std::span(&value, 1))}), sizeof value);
    const std::size_t size = move_ciphertext(client, server);
    EXPECT_EQ(server.decrypt(to_buffer(std::span(&received, 1))), sizeof value);
    EXPECT_EQ(received, value);
    return size;
  }

  TlsContext context{"a secret"};
  TlsSession client{context, Side::client, ""};
  TlsSession server{context, Side::server, ""};
};

TEST_F(Tls, UpdatesItsKeyAfterAFixedNumberOfRecords) {
  // A KeyUpdate is 5 bytes, in a record with a header of 5, a type of 1 and a tag of 16.
  constexpr std::size_t kKeyUpdateBytes = 27;
  const std::size_t usual = send_record(0);
  for (std::size_t record = 1; record <= 2 * TlsSession::kRecordsPerKey; ++record) {
    const bool is_due = record % TlsSession::kRecordsPerKey == 0;
    ASSERT_EQ(send_record(record), usual + (is_due ? kKeyUpdateBytes : 0)) << record;
  }
}

TEST_F(Tls, UpdatesItsKeyWhileBothDirectionsAreFull) {
  std::vector<std::uint32_t> words(1U << 18U);
  std::iota(words.begin(), words.end(), 0);
  for (std::size_t record = 5; record < TlsSession::kRecordsPerKey; ++record) send_record(record);

  struct Direction {
    TlsSession& from;
    TlsSession& to;
    std::span<std::byte> unsent;
    std::vector<std::uint32_t> received = std::vector<std::uint32_t>(unsent.size() / 4);
    std::span<std::byte> unfilled = std::as_writable_bytes(std::span(received));
  };
  const auto bytes = std::as_writable_bytes(std::span(words));
  Direction up{client, server, bytes}, down{server, client, bytes};
  for (int round = 0; round < 100; ++round) {
    for (Direction* way : {&up, &down}) {
      for (std::size_t size = 1; size > 0 && !way->unsent.empty();) {
        size = way->from.encrypt(Buffers{to_buffer(way->unsent)});
        way->unsent = way->unsent.subspan(size);
      }
    }
    for (Direction* way : {&down, &up}) {
      move_ciphertext(way->from, way->to);
      for (std::size_t size = 1; size > 0 && !way->unfilled.empty();) {
        size = way->to.decrypt(to_buffer(way->unfilled));
        way->unfilled = way->unfilled.subspan(size);
      }
    }
  }
  EXPECT_TRUE(up.received == words && down.received == words);
}

}  // namespace
}  // namespace sluice::transfer
