#include "coordinator/providers/runner.h"

#include <atomic>
#include <future>
#include <utility>

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace sluice::providers {
namespace {

using boost::asio::thread_pool;

constexpr std::size_t kLaunchesAtOnce = 16;
constexpr std::size_t kTerminationsAtOnce = 8;

}  // namespace

class Runner::Impl {
 public:
  // `call` fills in the answer. Whatever it throws is the answer's error.
  template <typename Answer, typename Call>
  void post(thread_pool& threads, Answer answer, Call call) {
    boost::asio::post(threads,
                      [this, answer = std::move(answer), call = std::move(call)]() mutable {
                        try {
                          call(answer);
                        } catch (const std::exception& error) {
                          answer.error = error.what();
                        }
                        hooks.answer(std::move(answer));
                      });
  }

  std::unique_ptr<Provider> provider;
  Hooks hooks;
  Logger log;
  std::promise<Endpoint> coordinator_promise;
  std::shared_future<Endpoint> coordinator = coordinator_promise.get_future();
  std::atomic<bool> commit_is_queued = false;

  thread_pool launches{kLaunchesAtOnce};
  thread_pool terminations{kTerminationsAtOnce};
  thread_pool listings{1};
  thread_pool commits{1};
};

Runner::Runner(std::unique_ptr<Provider> provider, Hooks hooks, Logger log)
    : impl_(std::make_unique<Impl>()) {
  impl_->provider = std::move(provider);
  impl_->hooks = std::move(hooks);
  impl_->log = std::move(log);
}

Runner::~Runner() {
  for (thread_pool* threads : {&impl_->launches, &impl_->terminations, &impl_->listings})
    threads->stop();
  impl_->provider->interrupt();
  impl_->commits.join();
}

void Runner::set_coordinator(const Endpoint& address) {
  impl_->coordinator_promise.set_value(address);
}

void Runner::start(const core::Launch& command) {
  impl_->post(
      impl_->launches, core::Launched{command.token},
      [self = impl_.get(), command, coordinator = impl_->coordinator](core::Launched& answer) {
        self->hooks.commit();
        answer.machine = self->provider->launch(command, coordinator.get());
      });
}

void Runner::start(const core::Terminate& command) {
  impl_->post(impl_->terminations, core::Terminated{command.machine},
              [self = impl_.get()](core::Terminated& answer) {
                self->provider->terminate(answer.machine);
              });
}

void Runner::start(const core::ListMachines& command) {
  impl_->post(impl_->listings, core::MachinesListed{command.id},
              [self = impl_.get()](core::MachinesListed& answer) {
                answer.machines = self->provider->list();
              });
}

void Runner::commit_soon() {
  if (impl_->commit_is_queued.exchange(true)) return;
  boost::asio::post(impl_->commits, [self = impl_.get()] {
    self->commit_is_queued = false;
    try {
      self->hooks.commit();
    } catch (const std::exception& error) {
      self->log(LogLevel::error, "the journal is behind: {}", error.what());
    }
  });
}

}  // namespace sluice::providers
