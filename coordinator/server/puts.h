#pragma once

#include <vector>

#include "coordinator/server/directory/copies.h"

namespace sluice::server {

// Answers BeginPut, BeginPutMany and EndPut. Each function throws Error if its request fails.
class Puts {
 public:
  Puts(Context& context, Sessions& sessions, Writes& writes, Copies& copies)
      : context_(context), sessions_(sessions), writes_(writes), copies_(copies) {}

  // Whether a client's put could be placed on workers that are live now.
  [[nodiscard]] bool has_place(const control::BeginPut& put) const;
  void begin(Caller caller, const control::BeginPut& put);
  void begin(Caller caller, const control::BeginPutMany& page);
  void end(Caller caller, const control::EndPut& end);

  // Answers the puts for which spare copies have made room, and those whose values have been
  // relayed. Call it at the end of every step.
  void run();

 private:
  struct Waiting {
    Caller caller;
    std::vector<WorkerId> workers;
    control::Placement placement;
    TimePoint give_up_at;
  };

  [[nodiscard]] std::vector<WorkerId> place(const control::BeginPut& put) const;
  [[nodiscard]] WorkerId place_first(const control::BeginPut& put) const;
  // `whole` stands for all the items.
  void begin(Caller caller, const control::BeginPut& whole, std::vector<Write::Item> items);
  [[nodiscard]] bool may_relay(const Waiting& put) const;
  // Returns false while the put has to wait for its worker.
  bool answer_relayed(const Waiting& put);
  [[nodiscard]] bool lacks_room(const Waiting& put) const;
  void answer_after_erasures(Waiting put);

  Context& context_;
  Sessions& sessions_;
  Writes& writes_;
  Copies& copies_;
  // The limit on open puts bounds this.
  std::vector<Waiting> waiting_;
  // The puts whose values are on their way from here to their workers.
  std::vector<Waiting> relayed_;
};

}  // namespace sluice::server
