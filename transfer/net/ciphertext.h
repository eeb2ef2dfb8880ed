#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <openssl/types.h>
#include <sys/uio.h>

namespace sluice::transfer {

// Lends buffers for ciphertext, so that their memory follows the connections that are busy and not
// those that are open. Thread-safe.
class CiphertextPool {
 public:
  // One system call moves 15 records. With half as many, BBR sets twice as many pacing timers.
  using Block = std::array<char, std::size_t{256} << 10U>;

  CiphertextPool() { spare_.reserve(kMostSpare); }

  [[nodiscard]] std::unique_ptr<Block> take();
  void give_back(std::unique_ptr<Block> block) noexcept;

 private:
  static constexpr std::size_t kMostSpare = 8;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> spare_;
};

// The bytes between OpenSSL and a socket. They cross the socket many records at a time, which
// OpenSSL's own socket BIO cannot do.
class Ciphertext {
 public:
  explicit Ciphertext(std::shared_ptr<CiphertextPool> pool) : pool_(std::move(pool)) {}
  Ciphertext(const Ciphertext&) = delete;
  Ciphertext& operator=(const Ciphertext&) = delete;

  // The BIO must not outlive this. Returns null if OpenSSL fails.
  [[nodiscard]] BIO* make_bio();

  // A longer write by OpenSSL fails for good, so that none is ever left half done.
  [[nodiscard]] std::size_t room() const { return sizeof(CiphertextPool::Block) - outgoing_.end; }

  // What OpenSSL has written, of which `sent` drops the beginning.
  [[nodiscard]] iovec outgoing() const;
  void sent(std::size_t bytes) { drop(outgoing_, bytes); }

  // Space for what OpenSSL is to read. `received` must follow, and fills the beginning.
  [[nodiscard]] iovec incoming() { return space_in(incoming_); }
  void received(std::size_t bytes);

 private:
  // It has no block while it is empty.
  struct Queue {
    std::unique_ptr<CiphertextPool::Block> block;
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  static int on_write(BIO* bio, const char* data, std::size_t size, std::size_t* written) noexcept;
  static int on_read(BIO* bio, char* data, std::size_t size, std::size_t* read) noexcept;

  [[nodiscard]] iovec space_in(Queue& queue);
  void drop(Queue& queue, std::size_t bytes);

  std::shared_ptr<CiphertextPool> pool_;
  Queue outgoing_;
  Queue incoming_;
};

}  // namespace sluice::transfer
