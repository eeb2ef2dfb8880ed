#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "coordinator/core/plan/plan.h"

namespace sluice::core::plan {

// How much of the time to its deadline a sender counts on, least first. `safe` allows for the
// margin and the safety factor, `tight` only for the safety factor, and `maximum` for neither.
// For a sender that hurries, the first two are shorter, and `unhurried` is what `tight` would be.
enum class Pace { safe, tight, unhurried, maximum };
inline constexpr std::array kPaces{Pace::safe, Pace::tight, Pace::maximum};

// The seconds that a sender has at each pace.
class Window {
 public:
  Window(const Sender& sender, double safety_factor) {
    const double left = std::max(0.0, sender.time_left - sender.latency);
    // A sender that is near or inside its margin still gets a quarter of its time, so that its load
    // is spread over the receivers.
    const double safe = std::max((left - sender.margin) / safety_factor, left / 4 / safety_factor);
    seconds_ = {safe, left / safety_factor, left / safety_factor, left};
    if (!sender.hurries) return;
    seconds_[0] = std::min(seconds_[0], sender.own_seconds() * safety_factor);
    seconds_[1] = std::min(seconds_[1], 2 * seconds_[0]);
  }

  [[nodiscard]] double at(Pace pace) const { return seconds_[static_cast<std::size_t>(pace)]; }

 private:
  std::array<double, static_cast<std::size_t>(Pace::maximum) + 1> seconds_{};
};

// The bookings on one receiver's link. They can all be kept if, for each deadline, the link can
// carry everything that is due by then.
class Bookings {
 public:
  explicit Bookings(const Receiver& receiver)
      : rate_(receiver.rate), in_flight_(static_cast<double>(receiver.bytes_in_flight)) {}

  // The bytes that can be added within `window` without making any booking late.
  [[nodiscard]] double available(const Window& window, Pace pace) const {
    const double deadline = window.at(Pace::maximum);
    double due = in_flight_;
    auto it = bookings_.begin();
    for (; it != bookings_.end() && it->deadline() <= deadline; ++it) due += it->bytes;
    double least = rate_ * window.at(pace) - due;
    for (; it != bookings_.end(); ++it) {
      due += it->bytes;
      least = std::min(least, rate_ * it->window.at(pace) - due);
    }
    return std::max(0.0, least);
  }

  void book(const Window& window, double bytes) {
    const double deadline = window.at(Pace::maximum);
    if (deadline == kForever) return;
    const auto it = std::ranges::lower_bound(bookings_, deadline, {}, &Booking::deadline);
    if (it != bookings_.end() && it->deadline() == deadline) {
      it->bytes += bytes;
    } else {
      bookings_.insert(it, {window, bytes});
    }
  }

 private:
  struct Booking {
    Window window;
    double bytes = 0;

    [[nodiscard]] double deadline() const { return window.at(Pace::maximum); }
  };

  double rate_;
  double in_flight_;
  // Earliest deadline first.
  std::vector<Booking> bookings_;
};

}  // namespace sluice::core::plan
