#include "transfer/net/ciphertext.h"

#include <algorithm>
#include <new>

#include <openssl/bio.h>

namespace sluice::transfer {
namespace {

long control_bio(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

}  // namespace

std::unique_ptr<CiphertextPool::Block> CiphertextPool::take() {
  const std::scoped_lock lock(mutex_);
  if (spare_.empty()) return std::make_unique_for_overwrite<Block>();
  std::unique_ptr<Block> block = std::move(spare_.back());
  spare_.pop_back();
  return block;
}

void CiphertextPool::give_back(std::unique_ptr<Block> block) noexcept {
  const std::scoped_lock lock(mutex_);
  if (spare_.size() < kMostSpare) spare_.push_back(std::move(block));
}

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
                         std::size_t* written) noexcept try {
  Ciphertext& self = *static_cast<Ciphertext*>(BIO_get_data(bio));
  BIO_clear_retry_flags(bio);
  if (size > self.room()) return 0;
  std::copy_n(data, size, static_cast<char*>(self.space_in(self.outgoing_).iov_base));
  self.outgoing_.end += size;
  *written = size;
  return 1;
} catch (const std::bad_alloc&) {
  return 0;
}

int Ciphertext::on_read(BIO* bio, char* data, std::size_t size, std::size_t* read) noexcept {
  Ciphertext& self = *static_cast<Ciphertext*>(BIO_get_data(bio));
  Queue& queue = self.incoming_;
  BIO_clear_retry_flags(bio);
  *read = std::min(size, queue.end - queue.begin);
  if (*read == 0) {
    BIO_set_retry_read(bio);
    return 0;
  }
  std::copy_n(queue.block->data() + queue.begin, *read, data);
  self.drop(queue, *read);
  return 1;
}

iovec Ciphertext::outgoing() const {
  if (!outgoing_.block) return {};
  return {outgoing_.block->data() + outgoing_.begin, outgoing_.end - outgoing_.begin};
}

void Ciphertext::received(std::size_t bytes) {
  incoming_.end += bytes;
  drop(incoming_, 0);
}

iovec Ciphertext::space_in(Queue& queue) {
  if (!queue.block) queue.block = pool_->take();
  return {queue.block->data() + queue.end, queue.block->size() - queue.end};
}

void Ciphertext::drop(Queue& queue, std::size_t bytes) {
  queue.begin += bytes;
  if (queue.block && queue.begin == queue.end) pool_->give_back(std::exchange(queue, {}).block);
}

}  // namespace sluice::transfer
