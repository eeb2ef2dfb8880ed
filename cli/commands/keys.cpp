#include <algorithm>
#include <iterator>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/format.h>

#include "base/format.h"
#include "base/vocabulary.h"
#include "cli/commands/commands.h"
#include "cli/commands/common.h"
#include "cli/render.h"
#include "transfer/rpc/status_json.h"
#include "transfer/rpc/utf8.h"

namespace sluice::cli {
namespace {

std::string as_json(const std::vector<ListedObject>& listing) {
  boost::json::array objects;
  for (const auto& [object, workers] : listing) {
    boost::json::array names;
    for (const std::string& name : workers) names.emplace_back(control::as_utf8(name));
    boost::json::value recompute;
    if (object.recompute) recompute = to_seconds(*object.recompute);
    objects.emplace_back(boost::json::object{{"key", control::as_utf8(object.key)},
                                             {"version", object.version},
                                             {"size", object.size},
                                             {"recompute_seconds", recompute},
                                             {"workers", names}});
  }
  return boost::json::serialize(boost::json::object{{"objects", std::move(objects)}});
}

Lines as_table(const std::vector<ListedObject>& listing) {
  std::vector<Lines> rows;
  rows.reserve(listing.size());
  for (const auto& [object, workers] : listing) {
    rows.push_back({printable(object.key), format_size(object.size),
                    printable(fmt::to_string(fmt::join(workers, ",")))});
  }
  return render_columns(rows);
}

Exit list_lost(Client client, bool json) {
  std::vector<Loss> losses = client.losses();
  if (json) {
    print_lines(stdout, {control::losses_to_json(std::move(losses))});
    return Exit::done;
  }
  Lines keys;
  for (const Loss& loss : losses) {
    std::ranges::transform(loss.lost_keys, std::back_inserter(keys), printable);
    if (const std::uint64_t unnamed = loss.lost_objects - loss.lost_keys.size(); unnamed > 0) {
      print_error(
          fmt::format("{} lost {} with no known key", loss.worker, count_of(unnamed, "object")));
    }
  }
  std::ranges::sort(keys);
  print_lines(stdout, keys);
  return Exit::done;
}

Exit list(const Arguments& arguments) {
  const bool json = arguments.enabled("json");
  if (arguments.enabled("lost")) return list_lost(connect(arguments), json);
  const std::vector<ListedObject> listing = connect(arguments).list();
  print_lines(stdout, json ? Lines{as_json(listing)} : as_table(listing));
  return Exit::done;
}

Exit remove_keys(const Arguments& arguments) {
  const bool lost = arguments.enabled("lost");
  if (!lost && arguments.operands().empty()) {
    throw Error(Errc::invalid_argument, "give at least one KEY, or --lost");
  }
  Client client = connect(arguments);
  if (lost) {
    std::uint64_t objects = 0;
    for (const Loss& loss : client.losses()) objects += loss.lost_objects;
    client.forget_losses();
    fmt::print("gave up {}\n", count_of(objects, "lost object"));
  }
  Exit exit = Exit::done;
  for (const std::string& key : arguments.operands()) {
    if (client.remove(key)) continue;
    print_error(fmt::format("there is no object \"{}\"", key));
    exit = Exit::failed;
  }
  return exit;
}

}  // namespace

Command ls_command() {
  return {
      .name = "ls",
      .summary = "List the objects, with their sizes and workers",
      .options = client_options({{"json", "", "Print one JSON object"},
                                 {"lost", "", "List the keys that are lost instead"}}),
      .notes = "Example:\n  sluice ls --json | jq -r '.objects[].key'",
      .run = list,
  };
}

Command rm_command() {
  return {
      .name = "rm",
      .summary = "Remove objects",
      .operands = {"KEY", "The objects"},
      .options =
          client_options({{"lost", "", "Remove all lost keys for good, and end the losses"}}),
      .notes = "Example:\n  sluice rm model.bin logs/run-1.txt",
      .run = remove_keys,
  };
}

}  // namespace sluice::cli
