// Finds the changes to a config that a running server cannot take up.

#pragma once

#include <string>
#include <vector>

#include "config/config.h"

namespace hotrow {

// The keys whose values differ, other than `models`, `default_model` and `log_level`.
std::vector<std::string> KeysNeedingRestart(const Config& running, const Config& changed);

}  // namespace hotrow
