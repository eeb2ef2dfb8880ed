#pragma once

#include <map>
#include <optional>
#include <vector>

#include "coordinator/core/drain/evictor.h"
#include "coordinator/core/drain/fallback.h"
#include "coordinator/core/measure/sampler.h"
#include "coordinator/core/move/unparker.h"

namespace sluice::core {

// Has the plan made when it is due, and hands each part its share: reservations to the members,
// outlooks to the drains, gates and fallbacks to the leavers, and routes to the SendTracker.
class Replanner {
 public:
  Replanner(Context& context, const View& view, Members& members, Drains& drains,
            SendTracker& sends, Evictor& evictor, const Sampler& sampler, const Unparker& unparker)
      : context_(context),
        view_(view),
        members_(members),
        drains_(drains),
        sends_(sends),
        evictor_(evictor),
        sampler_(sampler),
        unparker_(unparker) {}

  // The new worker may end a hold.
  void consider_as_replacement(WorkerId worker);
  // The next plan tells the worker its gate and fallback, even if they have not changed.
  void repeat_for(WorkerId worker);

  [[nodiscard]] std::optional<TimePoint> wake_at() const;
  void replan();

 private:
  // What a leaver and the log were last told of one drain.
  struct Told {
    WorkerId worker = 0;
    std::optional<TimePoint> admits_until;
    std::uint64_t admits_bytes = 0;
    FallbackUpdater fallback;
    std::optional<TimePoint> start;
    bool lack_of_room = false;
    bool safety = false;
  };

  bool assign_replacements(const plan::Problem& problem, const plan::Plan& plan);
  void reserve(const plan::Problem& problem, const plan::Plan& plan);
  [[nodiscard]] Outlook outlook_of(const Drain& drain, const plan::Sender& sender,
                                   const plan::Problem& problem, const plan::Route& route) const;
  void log_outlook(const Drain& drain, const plan::Sender& sender, Told& told);
  void set_gate(const Drain& drain, const plan::Sender& sender, std::uint64_t room, Told& told);
  void assign_routes(const plan::Problem& problem, const plan::Plan& plan);

  Context& context_;
  const View& view_;
  Members& members_;
  Drains& drains_;
  SendTracker& sends_;
  Evictor& evictor_;
  const Sampler& sampler_;
  const Unparker& unparker_;

  std::map<DrainId, Told> told_;
  std::vector<WorkerId> newcomers_;
  bool room_is_reserved_ = false;
  TimePoint planned_at_ = kLongAgo;
  TimePoint plan_expires_at_;
};

}  // namespace sluice::core
