// Scenario files, whose tables and policy are read as those of config files are.

#include "cli/simulate/scenario_file.h"
#include "tests/fuzz/target.h"

namespace sluice::fuzz {

std::vector<std::string> seeds() {
  return {R"([policy]
hold = "latest"
margin = "2s"
safety_factor = 1.25

[[worker]]
name = "a"
count = 2
memory = "64GB"
bandwidth = "1GB/s"
per_object = "1ms"
objects = [{ count = 20, size = "1GB", recompute = "30s" }]
notice_at = "0s"
grace = "120s"
dies_at = "115s"
bandwidth_changes = [{ at = "70s", to = "500MB/s" }]

[[worker]]
name = "b"
memory = "1 GiB"
bandwidth = "10Gbit/s"
joins_at = "never"
announced_at = "0s"
parking = false
)"};
}

void feed(std::string_view input) {
  tolerate([&] { return cli::read_scenario(cli::Table::parse(input, "fuzz.toml")); });
}

}  // namespace sluice::fuzz
