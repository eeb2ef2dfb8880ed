#include <deque>

#include <gtest/gtest.h>

#include "tests/coordinator/core/puppet_host.h"

namespace sluice::core {
namespace {

constexpr double kLongLinkRate = 125e6;
constexpr Duration kLongLinkRoundTrip = 50ms;

// Drains 256 MiB over a link whose probe has shown a twentieth of its rate, as slow start makes it.
// Returns for how long the link was idle.
Duration idle_time_of_drain(std::uint64_t object_bytes) {
  PuppetHost host;
  host.probed = {.round_trip = kLongLinkRoundTrip,
                 .bulk = {750'000, 1, 120ms},
                 .small = {0, 256, kLongLinkRoundTrip}};
  std::uint64_t left = (std::uint64_t{256} << 20U) / object_bytes;
  for (std::uint64_t n = 0; n < left; ++n) {
    host.store_silently(1, {std::to_string(n), 1, object_bytes});
  }
  host.join(1, "a");
  host.tell(Usage{1, left * object_bytes, left});
  host.join(2, "b");
  host.notice(1, std::nullopt);

  // A Send reaches the link after its command and its offer, and its receipt comes a trip later.
  std::deque<std::pair<Duration, Send>> receipts;
  Duration link_free_at{};
  Duration idle{};
  for (Duration now{}; left > 0 && now < 60s; host.run_until(now += 1ms)) {
    for (; !receipts.empty() && receipts.front().first <= now; receipts.pop_front()) {
      host.deliver(receipts.front().second);
      left -= receipts.front().second.objects.size();
    }
    for (const Send& send : host.take<Send>()) {
      const Duration starts_at = std::max(link_free_at, now + (kLongLinkRoundTrip * 3 / 2));
      const auto bytes = static_cast<double>(send.objects.size() * object_bytes);
      idle += starts_at - link_free_at;
      link_free_at = starts_at + from_seconds(bytes / kLongLinkRate);
      receipts.emplace_back(link_free_at + kLongLinkRoundTrip, send);
    }
  }
  EXPECT_EQ(left, 0);
  return idle;
}

TEST(LongLink, IsFullWithinAFewRoundTripsWhateverTheSizeOfTheObjects) {
  for (const std::uint64_t size : {4U << 10U, 64U << 10U, 1U << 20U, 16U << 20U}) {
    EXPECT_LT(to_seconds(idle_time_of_drain(size)), to_seconds(10 * kLongLinkRoundTrip)) << size;
  }
}

}  // namespace
}  // namespace sluice::core
