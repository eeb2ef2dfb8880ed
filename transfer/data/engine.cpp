#include "transfer/data/engine.h"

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
        threads(options.log),
        sender(network, threads) {
    if (!options.listen) return;
    const auto on_accept = [this](std::shared_ptr<Connection> connection) {
      connection->move_to(threads.at(threads.pick()));
      receiver.serve(std::move(connection));
    };
    endpoint = network.listen(threads.at(0), *options.listen, on_accept).address;
  }

  // Callbacks run one at a time, in the order in which their work ended, and under no lock.
  Done deferred(Done done) {
    return [this, done = std::move(done)](std::optional<Error> error) mutable {
      threads.post(0, [done = std::move(done), error = std::move(error)] { done(error); });
    };
  }

  void send(std::optional<Origin> origin, const Endpoint& peer, SendOperation::Open open,
            std::vector<ObjectRef> objects, Done done, std::optional<Duration> limit = {},
            OnChunk on_chunk = {}) {
    const auto operation = std::make_shared<SendOperation>(
        origin, std::move(open), deferred(std::move(done)), std::move(on_chunk));
    sender.send(peer, operation, std::move(objects));
    if (limit) spawn(threads.at(0), abort_after(*limit, operation));
  }

  Async<> abort_after(Duration limit, std::weak_ptr<SendOperation> operation) {
    Wakeup never(threads.at(0));
    std::ignore = co_await never.wait(limit);
    if (const auto late = operation.lock())
      sender.abort([&](const SendOperation& any) { return &any == late.get(); });
  }

  ObjectSource& source;
  Network network;
  Receiver receiver;
  IoThreadPool threads;
  Sender sender;
  Endpoint endpoint;
};

Engine::Engine(EngineOptions options, ObjectSource& source, ObjectSink& sink)
    : impl_(std::make_unique<Impl>(std::move(options), source, sink)) {}

Engine::~Engine() { impl_->threads.stop(); }

Endpoint Engine::endpoint() const { return impl_->endpoint; }

void Engine::send(Origin origin, const Endpoint& peer, std::vector<ObjectRef> objects, Done done,
                  OnChunk on_chunk) {
  const auto open = [&source = impl_->source](const ObjectRef& object) {
    return source.open(object);
  };
  impl_->send(origin, peer, open, std::move(objects), std::move(done), {}, std::move(on_chunk));
}

void Engine::abort(CommandId id) {
  impl_->sender.abort([id](const SendOperation& operation) {
    const std::optional<Origin>& origin = operation.origin();
    return origin && origin->kind == Origin::Kind::drain && origin->id == id;
  });
}

void Engine::probe(const Endpoint& peer, Duration duration, std::uint64_t most_bytes,
                   std::function<void(std::optional<ProbeResult>)> done) {
  const auto send = [impl = impl_.get(), peer](SendOperation::Open open,
                                               std::vector<ObjectRef> objects,
                                               std::optional<Duration> limit, Done sent) {
    impl->send(std::nullopt, peer, std::move(open), std::move(objects), std::move(sent), limit);
  };
  run_probe(send, duration, most_bytes, std::move(done));
}

std::uint32_t Engine::readers() const { return impl_->receiver.readers(); }

}  // namespace sluice::transfer
