#include "coordinator/server/machines.h"

#include <random>
#include <utility>

#include "base/overloaded.h"
#include "coordinator/server/journal/ledger.h"

namespace sluice::server {
namespace {

// Twice the time between a worker's heartbeats.
constexpr std::chrono::seconds kShortestLease{2};

std::unique_ptr<providers::Provider> make_provider(const ProviderOptions& provider,
                                                   const std::string& state_dir) {
  if (provider.timeout <= Duration::zero() || provider.timeout > kLongestDuration) {
    throw Error(Errc::invalid_argument,
                "a provider's timeout must be above 0 s and at most 10 years");
  }
  if (provider.kind == ProviderKind::local)
    return providers::make_local_provider(provider, state_dir);
  if (provider.launch.empty())
    throw Error(Errc::invalid_argument, "a command provider needs `launch`");
  return providers::make_command_provider(provider);
}

}  // namespace

core::LedgerOptions ledger_options(const CoordinatorOptions& options) {
  if (options.fleet.lease < kShortestLease) {
    throw Error(Errc::invalid_argument,
                "lease must be at least 2 s, as workers report once a second");
  }
  std::random_device source;
  const std::uint64_t random = std::uniform_int_distribution<std::uint64_t>{}(source);
  return {.fleet = options.fleet,
          .leases = true,
          .has_provider = options.provider.has_value(),
          .scales = options.provider.has_value(),
          .token_prefix = fmt::format("{:012x}", random >> 16U)};
}

Machines::Machines(const CoordinatorOptions& options, transfer::Loop& loop, CoreHost& host,
                   journal::Journal* journal)
    : log_(options.log), on_lost_tasks_(options.on_lost_tasks), journal_(journal) {
  if (!options.provider) return;
  host.post(journal == nullptr ? core::Restored{} : journal::restore_ledger(*journal));
  const auto commit = [journal] {
    if (journal != nullptr) journal->commit();
  };
  const auto answer = [&loop, &host](core::Event event) {
    loop.post([&host, event = std::move(event)]() mutable {
      host.post(std::move(event));
      host.run();
    });
  };
  runner_.emplace(make_provider(*options.provider, options.state_dir),
                  providers::Runner::Hooks{commit, answer}, log_);
}

void Machines::start(Endpoint coordinator) {
  if (coordinator.host == "0.0.0.0") coordinator.host = "127.0.0.1";
  if (coordinator.host == "::") coordinator.host = "::1";
  if (runner_) runner_->set_coordinator(coordinator);
}

template <typename Change>
void Machines::remember(const Change& change) {
  if (journal_ == nullptr) return;
  journal::record(*journal_, change);
  runner_.value().commit_soon();
}

bool Machines::execute(const core::Command& command) {
  std::visit(Overloaded{
                 [&](const core::Launch& in) { runner_.value().start(in); },
                 [&](const core::Terminate& in) { runner_.value().start(in); },
                 [&](const core::ListMachines& in) { runner_.value().start(in); },
                 [&](const core::RememberMachine& in) { remember(in); },
                 [&](const core::RememberScale& in) { remember(in); },
                 [&](const core::ReportTasks& in) { report(in.tasks); },
                 []<typename Other>(const Other&) { static_assert(!core::LedgerCommand<Other>); },
             },
             command);
  return std::visit([]<typename Kind>(const Kind&) { return core::LedgerCommand<Kind>; }, command);
}

void Machines::report(const LostTasks& tasks) {
  try {
    if (on_lost_tasks_) on_lost_tasks_(tasks);
  } catch (const std::exception& error) {
    log_(LogLevel::error, "on_lost_tasks threw: {}", error.what());
  }
}

}  // namespace sluice::server
