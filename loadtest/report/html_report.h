#pragma once

#include <string>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// One page that loads nothing and runs no script.
std::string ToHtml(const Report& report);

}  // namespace hotrow::loadtest
