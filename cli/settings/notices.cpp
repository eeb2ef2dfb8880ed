#include "cli/settings/notices.h"

#include "worker/notices/settings.h"

namespace sluice::cli {

Options notice_options() { return as_options(notices::settings(), "worker"); }

NoticeOptions read_notices(const Settings& settings) { return settings.read(notices::settings()); }

}  // namespace sluice::cli
