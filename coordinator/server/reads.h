#pragma once

#include <string>
#include <vector>

#include "coordinator/server/directory/directory.h"
#include "coordinator/server/sessions.h"

namespace sluice::server {

// Tells clients where objects are.
class Reads {
 public:
  Reads(const Context& context, const Sessions& sessions, const Directory& directory)
      : context_(context), sessions_(sessions), directory_(directory) {}

  [[nodiscard]] bool knows(const std::string& key) const {
    return directory_.find(key).has_value();
  }

  // Throws Errc::not_found.
  [[nodiscard]] control::Location answer(const control::Locate& request) const;
  [[nodiscard]] control::Locations answer(const control::LocateMany& request) const;
  [[nodiscard]] ObjectLocation answer(const control::Describe& request) const;
  [[nodiscard]] control::Listing answer(const control::List& request) const;

 private:
  [[nodiscard]] std::vector<const Session*> best_first(const std::vector<WorkerId>& holders) const;
  [[nodiscard]] std::vector<std::string> names_of(const std::vector<WorkerId>& holders) const;
  [[nodiscard]] ObjectLocation::State state_of_missing(const std::string& key) const;

  const Context& context_;
  const Sessions& sessions_;
  const Directory& directory_;
};

}  // namespace sluice::server
