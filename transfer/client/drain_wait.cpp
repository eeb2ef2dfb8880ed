#include "transfer/client/drain_wait.h"

#include <algorithm>
#include <thread>

#include <fmt/core.h>

#include "base/check.h"
#include "base/format.h"

namespace sluice::transfer {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestRestart = 15s;

// The pause is a small share of the wait so far, so that a short drain's end is seen at once, and a
// long hold costs the coordinator little.
Duration poll_pause(Duration waited) { return std::clamp<Duration>(waited / 50, 1ms, 100ms); }

// A coordinator that has restarted without a journal learns of a drain only when its leaver
// returns, and may have given the id to another drain by then.
DrainReport read_again(Client& client, const DrainReport& known) {
  try {
    DrainReport report = client.report(known.id);
    if (report.worker == known.worker) return report;
  } catch (const Error& error) {
    if (error.code() != Errc::not_found) throw;
  }
  const std::vector<DrainReport> drains = client.status().drains;
  const auto found =
      std::ranges::find(drains.rbegin(), drains.rend(), known.worker, &DrainReport::worker);
  if (found != drains.rend()) return client.report(found->id);
  throw Error(
      Errc::not_found,
      fmt::format("the coordinator no longer knows the drain of {}, which may not have ended",
                  printable(known.worker)));
}

}  // namespace

bool DrainWait::wait_until(Client& client, TimePoint return_at) {
  const auto is_running = [this] { return !latest_ || latest_->outcome == DrainOutcome::running; };
  if (is_running()) poll(client);
  while (is_running()) {
    const TimePoint now = std::chrono::steady_clock::now();
    if (now >= return_at) return false;
    std::this_thread::sleep_until(std::min(now + poll_pause(now - began_at_), return_at));
    poll(client);
  }
  return true;
}

const DrainReport& DrainWait::report() const {
  if (latest_) return *latest_;
  SLUICE_CHECK(outage_);
  throw Error(outage_->cause);
}

void DrainWait::poll(Client& client) {
  try {
    latest_ = latest_ ? read_again(client, *latest_) : client.report(id_);
    outage_.reset();
  } catch (const Error& error) {
    const bool is_forgotten = latest_ && error.code() == Errc::not_found;
    if (error.code() != Errc::unreachable && !is_forgotten) throw;
    const TimePoint now = std::chrono::steady_clock::now();
    outage_ = {outage_ ? outage_->since : now, error};
    if (now - outage_->since < kLongestRestart) return;
    if (is_forgotten) throw;
    throw Error(error.code(), fmt::format("{}; the drain goes on without it", error.what()));
  }
}

}  // namespace sluice::transfer
