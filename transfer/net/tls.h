#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <openssl/types.h>
#include <sys/uio.h>

#include "transfer/net/ciphertext.h"

struct ssl_session_st;

namespace sluice::transfer {

enum class Side { client, server };

// What all of a process's TLS connections share. Thread-safe.
class TlsContext {
 public:
  explicit TlsContext(std::string secret);

 private:
  friend class TlsSession;

  std::string secret_;
  std::shared_ptr<SSL_CTX> context_;
  std::shared_ptr<CiphertextPool> pool_ = std::make_shared<CiphertextPool>();
};

// TLS 1.3 with a pre-shared key, and no I/O: its owner moves the ciphertext to and from a socket.
// Its calls throw Error.
class TlsSession {
 public:
  // AES-GCM is safe for 2^24.5 records under one key (RFC 8446, section 5.5), and OpenSSL does not
  // count them. An update costs so little that one comes after each GiB, where it is often tested.
  static constexpr std::size_t kRecordsPerKey = std::size_t{1} << 16U;

  // `transcript` is what the two sides have said in the clear. It goes into the key, so that the
  // handshake fails if anybody has changed it.
  TlsSession(const TlsContext& context, Side side, std::string_view transcript);

  // Returns false if ciphertext must move first.
  [[nodiscard]] bool handshake();

  // Both return how many bytes of `plain` they have dealt with: 0 if ciphertext must move first.
  [[nodiscard]] std::size_t encrypt(std::span<const iovec> plain);
  [[nodiscard]] std::size_t decrypt(iovec plain);

  [[nodiscard]] Ciphertext& ciphertext() { return ciphertext_; }

 private:
  [[nodiscard]] bool blocked(int result) const;

  std::shared_ptr<ssl_session_st> key_;
  Ciphertext ciphertext_;
  std::shared_ptr<SSL> ssl_;
  std::size_t records_under_key_ = 0;
};

}  // namespace sluice::transfer
