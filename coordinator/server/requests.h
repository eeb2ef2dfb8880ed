#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>

#include "coordinator/server/puts.h"
#include "coordinator/server/reads.h"
#include "coordinator/server/removals.h"
#include "coordinator/server/workers.h"

namespace sluice::server {

// Answers what clients ask, and workers for their tasks.
class Requests {
 public:
  Requests(Context& context, Sessions& sessions, Copies& copies, Puts& puts, const Reads& reads,
           Removals& removals, BucketRelay& bucket, OwnStores& own_stores, Roster& roster)
      : context_(context),
        sessions_(sessions),
        copies_(copies),
        puts_(puts),
        reads_(reads),
        removals_(removals),
        bucket_(bucket),
        own_stores_(own_stores),
        roster_(roster) {}

  // Takes any request but Join. Throws Error if it fails.
  void serve(Caller caller, const control::Message& request);

  // After a restart, the directory is incomplete until the workers are back, so requests that
  // depend on it wait until this time. A request that needs a suspect worker waits too.
  void postpone_until(TimePoint time) { postponed_until_ = std::max(postponed_until_, time); }
  void retry_postponed();

  // Gives up what the connection has left open.
  void forget(ConnectionId connection);

 private:
  struct Postponed {
    Caller caller;
    control::Message request;
    TimePoint since;
  };

  struct OpenDocument {
    std::string text;
    std::size_t sent = 0;
  };

  [[nodiscard]] bool must_wait(Caller caller, const control::Message& request, TimePoint since);
  // What own stores must report before the request can be answered, if anything.
  [[nodiscard]] std::optional<control::Find> to_find(const control::Message& request) const;
  void find_and_answer(Caller caller, const control::Message& request);
  void answer(Caller caller, const control::Message& request);
  // Carries out a request that has waited, and answers with the Error that it throws, if any.
  void resume(Caller caller, const std::function<void()>& carry_out);
  control::Drains drain(const control::Drain& request);
  void cancel(Caller caller, const std::string& name);
  [[nodiscard]] control::Inspection inspect(const control::Inspect& request) const;
  // Returns the new target.
  std::uint32_t resize(core::Event event);
  [[nodiscard]] std::string why(const std::string& name) const;
  [[nodiscard]] std::string losses() const;
  [[nodiscard]] std::string report(DrainId drain) const;
  control::Document begin_document(ConnectionId reader, std::string text);
  control::Document continue_document(ConnectionId reader);

  Context& context_;
  Sessions& sessions_;
  Copies& copies_;
  Puts& puts_;
  const Reads& reads_;
  Removals& removals_;
  BucketRelay& bucket_;
  OwnStores& own_stores_;
  Roster& roster_;
  TimePoint postponed_until_;
  std::vector<Postponed> postponed_;
  std::unordered_map<ConnectionId, OpenDocument> documents_;
};

}  // namespace sluice::server
