#include <csignal>
#include <future>
#include <thread>

#include "base/process.h"
#include "coordinator/providers/provider.h"
#include "coordinator/providers/runner.h"
#include "tests/support/failure.h"
#include "tests/support/scratch_folder.h"

namespace sluice::providers {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;

std::unique_ptr<Provider> script(const std::string& text, Duration timeout = 60s) {
  const std::vector<std::string> words{"sh", "-c", text, "sh"};
  return make_command_provider({ProviderKind::command, words, words, words, timeout});
}

std::string launch_with(const std::string& text, Duration timeout = 60s) {
  return script(text, timeout)->launch({"t-1", "spot"}, {});
}

TEST(CommandProvider, LaunchGetsItsTokenAndPoolAndPrintsTheIdLast) {
  EXPECT_EQ(launch_with(R"(echo starting; printf '%s\r\n\n' $SLUICE_POOL/$SLUICE_LAUNCH_TOKEN)"),
            "spot/t-1");
}

TEST(CommandProvider, TellsARefusalFromAFailure) {
  EXPECT_EQ(launch_with("true"), "");
  EXPECT_EQ(launch_with("echo sold out; exit 75"), "");
  EXPECT_FAILS_WITH(launch_with("echo a >&2; echo no quota >&2; exit 3"), "status 3: no quota");
  EXPECT_FAILS_WITH(launch_with("echo --all"), "\"--all\", which is no machine id");
}

TEST(CommandProvider, Status69IsAnsweredAsThrottling) {
  std::promise<core::Launched> answer;
  Runner runner(script("echo slow down >&2; exit 69"),
                [&](const auto& any) { answer.set_value(std::get<core::Launched>(any)); });
  runner.set_coordinator({});
  runner.start(core::Launch{"t-1"});
  EXPECT_THAT(answer.get_future().get(),
              FieldsAre("t-1", "", "sh exited with status 69: slow down", true));
}

TEST(CommandProvider, NoShellReadsAnId) {
  EXPECT_FAILS_WITH(script(R"(echo "$#:$1" >&2; false)")->terminate("$(id);*"), "1:$(id);*");
}

TEST(CommandProvider, BoundsTimeAndOutput) {
  EXPECT_FAILS_WITH(launch_with("sleep 100", 50ms), "did not end within 50 ms");
  EXPECT_FAILS_WITH(launch_with("yes"), "printed more than 16 MiB");
  const auto provider = script("sleep 100");
  provider->interrupt();
  EXPECT_FAILS_WITH(provider->list(), "was interrupted");
}

TEST(CommandProvider, DoesNotWaitForWhatALaunchLeavesRunning) {
  const pid_t left = std::stoi(launch_with("sleep 100 & echo $!"));
  EXPECT_EQ(::kill(left, SIGKILL), 0);
}

TEST(CommandProvider, NamesAProgramThatIsMissing) {
  EXPECT_FAILS_WITH(process::spawn({{"./no-such-launch"}}, {}),
                    "cannot run ./no-such-launch: No such file");
}

TEST(CommandProvider, AListingIsTakenWholeOrNotAtAll) {
  EXPECT_THAT(parse_listing(" a\r\n\nb\ttoken=t-1\nc"),
              ElementsAre(FieldsAre("a", ""), FieldsAre("b", "t-1"), FieldsAre("c", "")));
  EXPECT_FAILS_WITH(parse_listing("a\nb\tc\n"), "no machine id");
}

TEST(LocalProvider, ALaterProviderFindsAndEndsTheProcessesOfAnEarlierOne) {
  const ScratchFolder state;
  const ProviderOptions options{.launch = {"sleep", "100"}};
  const std::string id = make_local_provider(options, state / "s")->launch({"t-1"}, {});

  const auto later = make_local_provider(options, state / "s");
  EXPECT_EQ(later->launch({"t-1"}, {}), id);
  EXPECT_THAT(later->list(), ElementsAre(FieldsAre(id, "t-1")));
  later->terminate(id);
  for (int tries = 0; tries < 3000 && !later->list().empty(); ++tries)
    std::this_thread::sleep_for(10ms);
  EXPECT_THAT(later->list(), IsEmpty());
}

}  // namespace
}  // namespace sluice::providers
