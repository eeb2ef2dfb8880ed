#include "coordinator/providers/runner.h"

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
  template <typename Kind, typename Call>
  void post(thread_pool& threads, Kind answer, Call call) {
    boost::asio::post(threads,
                      [this, answer = std::move(answer), call = std::move(call)]() mutable {
                        try {
                          call(answer);
                        } catch (const std::exception& error) {
                          answer.error = error.what();
                        }
                        on_answer(std::move(answer));
                      });
  }

  std::unique_ptr<Provider> provider;
  std::function<void(Answer)> on_answer;
  std::promise<Endpoint> coordinator_promise;
  std::shared_future<Endpoint> coordinator = coordinator_promise.get_future();

  thread_pool launches{kLaunchesAtOnce};
  thread_pool terminations{kTerminationsAtOnce};
  thread_pool listings{1};
};

Runner::Runner(std::unique_ptr<Provider> provider, std::function<void(Answer)> on_answer)
    : impl_(std::make_unique<Impl>()) {
  impl_->provider = std::move(provider);
  impl_->on_answer = std::move(on_answer);
}

Runner::~Runner() {
  for (thread_pool* threads : {&impl_->launches, &impl_->terminations, &impl_->listings})
    threads->stop();
  impl_->provider->interrupt();
}

void Runner::set_coordinator(Endpoint address) {
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  impl_->coordinator_promise.set_value(address);
}

void Runner::start(const core::Launch& command) {
  impl_->post(
      impl_->launches, core::Launched{command.token},
      [self = impl_.get(), command, coordinator = impl_->coordinator](core::Launched& answer) {
        try {
          answer.machine = self->provider->launch(command, coordinator.get());
        } catch (const Throttled& error) {
          answer.error = error.what();
          answer.is_throttled = true;
        }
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

}  // namespace sluice::providers
