#include "coordinator/providers/provider.h"

#include "sluice/error.h"

namespace sluice::providers {

std::unique_ptr<Provider> make_provider(const ProviderOptions& options,
                                        const std::string& state_dir) {
  if (options.timeout <= Duration::zero() || options.timeout > kLongestDuration) {
    throw Error(Errc::invalid_argument,
                "a provider's timeout must be above 0 s and at most 10 years");
  }
  if (options.kind == ProviderKind::local) return make_local_provider(options, state_dir);
  if (options.launch.empty()) {
    throw Error(Errc::invalid_argument, "a command provider needs `launch`");
  }
  return make_command_provider(options);
}

}  // namespace sluice::providers
