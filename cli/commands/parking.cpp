#include "cli/commands/parking.h"

#include "base/units.h"
#include "worker/store/bucket/address.h"

namespace sluice::cli {

Options parking_options(const std::string& table) {
  return {
      {"park_dir", "DIR", "Keep here, on disk, what would be lost otherwise", table},
      {"park_size", "SIZE", "The most that parked objects may take, as in 500GB", table},
  };
}

std::optional<Parking> read_parking(const Settings& settings) {
  const auto folder = settings.find("park_dir");
  const auto size = settings.find("park_size");
  if (!folder && !size) return std::nullopt;
  if (folder && folder->text.find("://") != std::string::npos) {
    folder->fail("it must be a folder; give a bucket to the coordinator, as --park-url");
  }
  if (!folder) size->fail("it needs --park-dir");
  if (!size) folder->fail("it needs --park-size");
  if (folder->text.empty()) folder->fail("it must not be empty");
  if (size->as(parse_size) == 0) size->fail("it must not be 0");
  return Parking{folder->path(), size->as(parse_size)};
}

Option park_url_option() {
  return {"park_url", "URL", "Keep in s3://BUCKET/PREFIX what would be lost otherwise",
          "coordinator"};
}

Option credentials_option() {
  return {"credentials_command", "COMMAND",
          "Prints the bucket's credentials (default: AWS's variables)", "common"};
}

std::optional<BucketAddress> read_park_url(const Settings& settings) {
  return settings.get("park_url", bucket::parse_address);
}

}  // namespace sluice::cli
