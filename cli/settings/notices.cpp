#include "cli/settings/notices.h"

#include "worker/notices/settings.h"

namespace sluice::cli {

Options notice_options() {
  Options options;
  for (const notices::Setting& setting : notices::settings()) {
    options.push_back({std::string(setting.name), std::string(setting.value_name),
                       std::string(setting.help), "worker"});
  }
  return options;
}

NoticeOptions read_notices(const Settings& settings) {
  NoticeOptions options;
  for (const notices::Setting& setting : notices::settings()) {
    if (auto value = settings.find(setting.name)) {
      if (setting.value_name == "FILE") value->text = value->path();
      value->as([&](std::string_view text) { setting.read(text, options); });
    }
  }
  return options;
}

}  // namespace sluice::cli
