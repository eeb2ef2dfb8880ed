#include "transfer/net/tls.h"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include "sluice/error.h"
#include "transfer/net/buffers.h"

namespace sluice::transfer {
namespace {

constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// A full record fits in this much ciphertext, with a key update before it and an alert after it.
constexpr std::size_t kRoomForRecord = kRecordBytes + 256;

constexpr std::array<unsigned char, 6> kIdentity{'s', 'l', 'u', 'i', 'c', 'e'};
constexpr const char* kCipherName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kCipherId{0x13, 0x01};

[[noreturn]] void fail(Errc code, std::string_view what) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error(code, fmt::format("{} ({})", what, reason != nullptr ? reason : "no reason given"));
}

void require(bool succeeded) {
  if (!succeeded) fail(Errc::io, "OpenSSL cannot set up TLS 1.3");
}

SSL_SESSION* share_key(SSL* ssl) {
  auto* key = static_cast<SSL_SESSION*>(SSL_get_app_data(ssl));
  SSL_SESSION_up_ref(key);
  return key;
}

int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
              SSL_SESSION** key) {
  *identity = kIdentity.data();
  *size = kIdentity.size();
  *key = share_key(ssl);
  return 1;
}

int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** key) {
  *key = std::ranges::equal(std::span(identity, size), kIdentity) ? share_key(ssl) : nullptr;
  return 1;
}

void derive_key(SSL_SESSION* session, std::string_view secret, std::string_view transcript) {
  const std::string input = fmt::format("sluice tls psk 1\n{}", transcript);
  std::array<unsigned char, 32> key{};
  const bool derived = HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                            reinterpret_cast<const unsigned char*>(input.data()), input.size(),
                            key.data(), nullptr) != nullptr &&
                       SSL_SESSION_set1_master_key(session, key.data(), key.size()) == 1;
  OPENSSL_cleanse(key.data(), key.size());
  require(derived);
}

}  // namespace

TlsContext::TlsContext(std::string secret)
    : secret_(std::move(secret)), context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  require(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
          SSL_CTX_set_ciphersuites(context, kCipherName) == 1 &&
          SSL_CTX_set_num_tickets(context, 0) == 1);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
}

TlsSession::TlsSession(const TlsContext& context, Side side, std::string_view transcript)
    : key_(SSL_SESSION_new(), SSL_SESSION_free),
      ciphertext_(context.pool_),
      ssl_(SSL_new(context.context_.get()), SSL_free) {
  require(key_ && ssl_);
  SSL* ssl = ssl_.get();
  derive_key(key_.get(), context.secret_, transcript);
  require(SSL_SESSION_set_cipher(key_.get(), SSL_CIPHER_find(ssl, kCipherId.data())) == 1 &&
          SSL_SESSION_set_protocol_version(key_.get(), TLS1_3_VERSION) == 1 &&
          SSL_set_app_data(ssl, key_.get()) == 1);

  BIO* bio = ciphertext_.make_bio();
  require(bio != nullptr);
  SSL_set_bio(ssl, bio, bio);

  if (side == Side::server) {
    SSL_set_accept_state(ssl);
  } else {
    // No authority is trusted, so a server cannot offer a certificate in place of the key.
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
    SSL_set_connect_state(ssl);
  }
}

bool TlsSession::handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1 && blocked(result)) return false;
  // OpenSSL counts a handshake on a pre-shared key as a reused session.
  if (result != 1 || SSL_session_reused(ssl_.get()) != 1) {
    fail(Errc::protocol, "the two sides have different secrets; check --secret-file");
  }
  return true;
}

std::size_t TlsSession::encrypt(std::span<const iovec> plain) {
  SSL* ssl = ssl_.get();
  if (ciphertext_.room() < kRoomForRecord) return 0;
  if (records_under_key_ == kRecordsPerKey) {
    if (SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
      fail(Errc::unreachable, "TLS cannot update its key");
    }
    records_under_key_ = 0;
  }
  ++records_under_key_;
  // A further record costs more than the copy that fills this one.
  std::array<std::byte, kRecordBytes> storage;
  const iovec record =
      plain.front().iov_len < kRecordBytes ? gather(plain, storage) : plain.front();
  std::size_t bytes = 0;
  if (SSL_write_ex(ssl, record.iov_base, std::min(record.iov_len, kRecordBytes), &bytes) != 1) {
    fail(Errc::unreachable, "TLS cannot send");
  }
  return bytes;
}

std::size_t TlsSession::decrypt(iovec plain) {
  std::size_t bytes = 0;
  const int result = SSL_read_ex(ssl_.get(), plain.iov_base, plain.iov_len, &bytes);
  if (result == 1) return bytes;
  if (!blocked(result)) fail(Errc::corrupt, "a TLS record was damaged on its way");
  return 0;
}

bool TlsSession::blocked(int result) const {
  return SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ;
}

}  // namespace sluice::transfer
