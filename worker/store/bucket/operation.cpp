#include "worker/store/bucket/operation.h"

#include <future>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sluice::bucket {
namespace {

// S3 takes about 85 MB/s on a connection, so these fill a link of 20 Gbit/s.
constexpr std::size_t kConnections = 32;
constexpr std::chrono::milliseconds kBusyEvery{400};

}  // namespace

struct RequestPool::Threads : boost::asio::thread_pool {
  Threads() : thread_pool(kConnections) {}
};

Operation::Operation(RequestPool& pool, CommandId id, Observer observer)
    : pool_(pool), observer_(std::move(observer)) {
  const std::scoped_lock lock(pool.mutex_);
  registration_ = pool.open_.emplace(pool.open_.end(), id, stop_);
  if (pool.is_closing_) stop_.request_stop();
}

Operation::~Operation() {
  std::unique_lock lock(pool_.mutex_);
  pool_.open_.erase(registration_);
  lock.unlock();
  if (observer_.on_end) observer_.on_end(std::move(error_));
}

void Operation::add(std::function<void(const Control&)> job) {
  boost::asio::post(*pool_.threads_, [self = shared_from_this(), job = std::move(job)] {
    try {
      if (self->stop_.stop_requested()) throw Error(Errc::cancelled, "the request was cancelled");
      job({self->stop_.get_token(), [&] { self->note_progress(); }});
    } catch (const Error& error) {
      self->fail(error);
    } catch (const std::exception& error) {
      self->fail(Error(Errc::io, error.what()));
    }
  });
}

void Operation::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = error;
  stop_.request_stop();
}

void Operation::note_progress() {
  const TimePoint now = std::chrono::steady_clock::now();
  TimePoint last = busy_at_;
  if (observer_.on_busy && now - last >= kBusyEvery &&
      busy_at_.compare_exchange_strong(last, now)) {
    observer_.on_busy();
  }
}

RequestPool::RequestPool() : threads_(std::make_unique<Threads>()) {}

RequestPool::~RequestPool() {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  for (auto& [id, stop] : open_) stop.request_stop();
  lock.unlock();
  threads_->join();
}

void RequestPool::run(const std::stop_token& stop, const std::function<void(Operation&)>& fill) {
  const auto outcome = std::make_shared<std::promise<std::optional<Error>>>();
  auto ended = outcome->get_future();
  std::shared_ptr<Operation> operation =
      begin(0, {[outcome](std::optional<Error> error) { outcome->set_value(std::move(error)); }});
  const std::stop_callback on_stop(
      stop, [source = operation->stop_]() mutable { source.request_stop(); });
  fill(*operation);
  operation.reset();
  if (const std::optional<Error> error = ended.get()) throw Error(*error);
}

void RequestPool::abort(CommandId id) {
  const std::scoped_lock lock(mutex_);
  for (auto& [open_id, stop] : open_) {
    if (open_id == id) stop.request_stop();
  }
}

}  // namespace sluice::bucket
