#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "transfer/data/send_queue.h"

namespace sluice::transfer {

// Sends made-up objects over the path to be measured, and calls `done` later, on another stack.
// A send that outlasts its `limit` is aborted.
using ProbeSend = std::function<void(SendOperation::Open open, std::vector<ObjectRef> objects,
                                     std::optional<Duration> limit, SendOperation::Done done)>;

// Measures a path in rounds. Each round is timed until its last acknowledgement, so socket buffers
// cannot flatter it, and each figure rests on several, so one hiccup cannot spoil it.
void run_probe(ProbeSend send, Duration duration, std::uint64_t most_bytes,
               std::function<void(std::optional<ProbeResult>)> done);

}  // namespace sluice::transfer
