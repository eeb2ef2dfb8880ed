#include "transfer/data/engine.h"

#include "transfer/data/fetcher.h"
#include "transfer/data/probe.h"
#include "transfer/data/receiver.h"
#include "transfer/data/sender.h"

namespace sluice::transfer {

class Engine::Impl {
 public:
  Impl(EngineOptions options, ObjectSource& objects, ObjectSink& sink)
      : source(objects),
        network(Service::data, options.security, options.log, options.encrypt),
        receiver(objects, sink, std::move(options.on_readers_changed), options.log),
        lanes(options.log),
        sender(network, lanes),
        fetcher(network, lanes, sink) {
    if (!options.listen) return;
    const auto on_accept = [this](std::shared_ptr<Connection> connection) {
      connection->move_to(lanes.at(lanes.pick()));
      receiver.serve(std::move(connection));
    };
    endpoint = network.listen(lanes.at(0), *options.listen, on_accept).address;
  }

  // Callbacks run one at a time, in the order in which their work ended, and under no lock.
  Done deferred(Done done) {
    return [this, done = std::move(done)](std::optional<Error> error) mutable {
      lanes.post(0, [done = std::move(done), error = std::move(error)] { done(error); });
    };
  }

  void send(std::optional<Origin> origin, const Endpoint& peer, Job::Open open,
            std::vector<ObjectRef> objects, Done done, std::optional<Duration> limit = {}) {
    const auto job = std::make_shared<Job>(origin, std::move(open), deferred(std::move(done)));
    sender.send(peer, job, std::move(objects));
    if (limit) spawn(lanes.at(0), abort_after(*limit, job));
  }

  Async<> abort_after(Duration limit, std::weak_ptr<Job> job) {
    Signal never(lanes.at(0));
    std::ignore = co_await never.wait(limit);
    if (const auto late = job.lock())
      sender.abort([&](const Job& any) { return &any == late.get(); });
  }

  ObjectSource& source;
  Network network;
  Receiver receiver;
  Lanes lanes;
  Sender sender;
  Fetcher fetcher;
  Endpoint endpoint;
};

Engine::Engine(EngineOptions options, ObjectSource& source, ObjectSink& sink)
    : impl_(std::make_unique<Impl>(std::move(options), source, sink)) {}

Engine::~Engine() { impl_->lanes.stop(); }

Endpoint Engine::endpoint() const { return impl_->endpoint; }

void Engine::send(Origin origin, const Endpoint& peer, std::vector<ObjectRef> objects, Done done) {
  const auto open = [&source = impl_->source](const ObjectRef& object) {
    return source.open(object);
  };
  impl_->send(origin, peer, open, std::move(objects), std::move(done));
}

void Engine::abort(CommandId id) {
  impl_->sender.abort([id](const Job& job) {
    const std::optional<Origin>& origin = job.origin();
    return origin && origin->kind == Origin::Kind::drain && origin->id == id;
  });
}

void Engine::fetch(CommandId id, const Endpoint& peer, ObjectRef object, Done done) {
  impl_->fetcher.fetch(peer, {id, std::move(object), impl_->deferred(std::move(done))});
}

void Engine::probe(const Endpoint& peer, Duration duration,
                   std::function<void(std::optional<ProbeResult>)> done) {
  const auto send = [impl = impl_.get(), peer](Job::Open open, std::vector<ObjectRef> objects,
                                               std::optional<Duration> limit, Done sent) {
    impl->send(std::nullopt, peer, std::move(open), std::move(objects), std::move(sent), limit);
  };
  run_probe(send, duration, std::move(done));
}

std::uint32_t Engine::readers() const { return impl_->receiver.readers(); }

}  // namespace sluice::transfer
