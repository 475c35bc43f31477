// Formats a load test's report as JSON. Thread-safe.

#pragma once

#include <string>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// docs/loadtest.md lists the keys.
std::string ToJson(const Report& report);

}  // namespace hotrow::loadtest
