#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/core/machines/messages.h"
#include "sluice/error.h"

namespace sluice::providers {

// The provider gets too many calls, whatever their pools.
class Throttled : public Error {
 public:
  explicit Throttled(const std::string& message) : Error(Errc::refused, message) {}
};

// A source of machines. Each call blocks for a bounded time, and throws Error when it fails.
// Thread-safe.
class Provider {
 public:
  virtual ~Provider() = default;

  // Returns the machine's id, or nothing if there is none to be had. `coordinator` is where its
  // workers should join, as this machine reaches it. It may throw Throttled.
  [[nodiscard]] virtual std::string launch(const core::Launch& launch,
                                           const Endpoint& coordinator) = 0;
  virtual void terminate(const std::string& machine) = 0;
  [[nodiscard]] virtual std::vector<core::ListedMachine> list() = 0;

  // Makes every call that is under way, and every later one, end soon.
  virtual void interrupt() {}
};

// With a `state_dir`, its processes outlive this one, and the next provider there finds them.
// Without, each dies with the provider, or with the thread that launched it.
[[nodiscard]] std::unique_ptr<Provider> make_local_provider(const ProviderOptions& options,
                                                            const std::string& state_dir);

[[nodiscard]] std::unique_ptr<Provider> make_command_provider(const ProviderOptions& options);

// Makes the kind that the options name. Throws Errc::invalid_argument if they are not valid.
[[nodiscard]] std::unique_ptr<Provider> make_provider(const ProviderOptions& options,
                                                      const std::string& state_dir);

// Reads what a `list` command prints. Throws Errc::protocol unless every line makes sense.
[[nodiscard]] std::vector<core::ListedMachine> parse_listing(std::string_view output);

}  // namespace sluice::providers
