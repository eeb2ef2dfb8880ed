#include "transfer/net/proof.h"

#include <cstdint>
#include <optional>

namespace sluice::transfer {
namespace {

constexpr std::size_t kRecordHeaderBytes = 5;

Async<> flush(Connection& connection, TlsSession& tls) {
  for (iovec out = tls.ciphertext().outgoing(); out.iov_len > 0;
       out = tls.ciphertext().outgoing()) {
    co_await connection.write(Buffers(1, out));
    tls.ciphertext().sent(out.iov_len);
  }
}

// Reads exactly one TLS record, because the bytes after the handshake's last record are not TLS.
Async<> read_record(Connection& connection, TlsSession& tls) {
  const iovec room = tls.ciphertext().incoming();
  auto* const bytes = static_cast<std::uint8_t*>(room.iov_base);
  if (room.iov_len < kRecordHeaderBytes + UINT16_MAX) {
    throw Error(Errc::protocol, "the handshake is too long");
  }
  const iovec header{bytes, kRecordHeaderBytes};
  co_await connection.read(Buffers(1, header));
  const iovec body{bytes + kRecordHeaderBytes, (std::size_t{bytes[3]} << 8U) + bytes[4]};
  co_await connection.read(Buffers(1, body));
  tls.ciphertext().received(header.iov_len + body.iov_len);
}

}  // namespace

Async<> prove_secret(Connection& connection, const TlsContext& context, Side side,
                     std::string_view transcript) {
  TlsSession tls(context, side, transcript);
  for (;;) {
    bool finished = false;
    std::optional<Error> failure;
    try {
      finished = tls.handshake();
    } catch (const Error& error) {
      failure = error;
    }
    co_await flush(connection, tls);
    if (failure) throw Error(*failure);
    if (finished) co_return;
    co_await read_record(connection, tls);
  }
}

}  // namespace sluice::transfer
