#include "transfer/net/ciphertext.h"

#include <algorithm>
#include <new>

#include <openssl/bio.h>

namespace sluice::transfer {
namespace {

constexpr std::size_t kSmallWriteBytes = 256;
constexpr std::size_t kKeptBytes = std::size_t{64} << 10U;

long control_bio(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

}  // namespace

BIO* Ciphertext::make_bio() {
  // The method is never freed, because a connection may outlive static destructors.
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "ciphertext");
    if (made == nullptr) throw std::bad_alloc();
    BIO_meth_set_write_ex(made, on_write);
    BIO_meth_set_read_ex(made, on_read);
    BIO_meth_set_ctrl(made, control_bio);
    return made;
  }();
  BIO* bio = BIO_new(method);
  if (bio == nullptr) return nullptr;
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  return bio;
}

int Ciphertext::on_write(BIO* bio, const char* data, std::size_t size,
                         std::size_t* written) noexcept {
  std::vector<char>& outgoing = static_cast<Ciphertext*>(BIO_get_data(bio))->outgoing_;
  BIO_clear_retry_flags(bio);
  try {
    outgoing.insert(outgoing.end(), data, data + size);
  } catch (const std::bad_alloc&) {
    return 0;
  }
  *written = size;
  return 1;
}

int Ciphertext::on_read(BIO* bio, char* data, std::size_t size, std::size_t* read) noexcept {
  Ciphertext& self = *static_cast<Ciphertext*>(BIO_get_data(bio));
  BIO_clear_retry_flags(bio);
  *read = std::min(size, self.received_ - self.read_);
  if (*read == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  std::copy_n(self.incoming_->data() + self.read_, *read, data);
  self.read_ += *read;
  return 1;
}

iovec Ciphertext::outgoing() { return {outgoing_.data() + sent_, outgoing_.size() - sent_}; }

void Ciphertext::sent(std::size_t bytes) {
  sent_ += bytes;
  if (sent_ < outgoing_.size()) return;
  // A ping or a heartbeat shows that the large writes are over, so it frees their memory.
  const bool is_oversized = sent_ < kSmallWriteBytes && outgoing_.capacity() > kKeptBytes;
  outgoing_.clear();
  if (is_oversized) outgoing_.shrink_to_fit();
  sent_ = 0;
}

iovec Ciphertext::incoming() {
  if (read_ == received_) read_ = received_ = 0;
  return {incoming_->data() + received_, incoming_->size() - received_};
}

}  // namespace sluice::transfer
