#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include <openssl/types.h>
#include <sys/uio.h>

namespace sluice::transfer {

// The bytes between OpenSSL and a socket. They cross the socket many records at a time, which
// OpenSSL's own socket BIO cannot do. A write by OpenSSL never blocks, so neither a key update nor
// a record is ever left half done.
class Ciphertext {
 public:
  Ciphertext() = default;
  Ciphertext(const Ciphertext&) = delete;
  Ciphertext& operator=(const Ciphertext&) = delete;

  // The BIO must not outlive this. Returns null if OpenSSL fails.
  [[nodiscard]] BIO* make_bio();

  // What OpenSSL has written, of which `sent` drops the beginning. Any call to OpenSSL may move it.
  [[nodiscard]] iovec outgoing();
  void sent(std::size_t bytes);

  // Space for what OpenSSL is to read, of which `received` fills the beginning.
  [[nodiscard]] iovec incoming();
  void received(std::size_t bytes) { received_ += bytes; }

 private:
  // This holds eight records.
  using Incoming = std::array<char, std::size_t{132} << 10U>;

  static int on_write(BIO* bio, const char* data, std::size_t size, std::size_t* written) noexcept;
  static int on_read(BIO* bio, char* data, std::size_t size, std::size_t* read) noexcept;

  std::vector<char> outgoing_;
  std::size_t sent_ = 0;

  // The memory is left untouched, so a connection that carries little keeps few pages.
  std::unique_ptr<Incoming> incoming_ = std::make_unique_for_overwrite<Incoming>();
  std::size_t received_ = 0;
  std::size_t read_ = 0;
};

}  // namespace sluice::transfer
