#include "worker/store/bucket/purge.h"

#include "base/format.h"
#include "cli/commands/commands.h"
#include "cli/commands/parking.h"
#include "cli/log.h"
#include "cli/terminal.h"
#include "worker/store/bucket/address.h"

namespace sluice::cli {
namespace {

// The URL is no setting, so that a variable or a config file never chooses what is deleted.
Exit run_purge(const Arguments& arguments) {
  const BucketAddress address = bucket::parse_address(arguments.operands().front());
  const Logger log(Log(arguments).sink());
  const std::uint64_t segments =
      bucket::purge(bucket::find_access(address, arguments.text("credentials_command"), log), log);
  print_lines(stdout,
              {fmt::format("deleted {} from {}", count_of(segments, "segment"), address.url)});
  return Exit::done;
}

}  // namespace

Command purge_command() {
  return {
      .name = "purge",
      .summary = "Delete all that is parked under a bucket's prefix",
      .operands = {"URL", "s3://BUCKET/PREFIX, as it was given to --park-url", 1, 1},
      .options = {credentials_option()},
      .notes = R"(It leaves other files alone, and refuses a prefix that a live fleet uses.

Example:
  sluice purge s3://my-bucket/fleet-1)",
      .run = run_purge,
  };
}

}  // namespace sluice::cli
