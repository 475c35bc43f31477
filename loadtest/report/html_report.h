// Formats a load test's report as HTML. Thread-safe.

#pragma once

#include <string>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// Returns one self-contained page, which loads no other file and runs no script.
std::string ToHtml(const Report& report);

}  // namespace hotrow::loadtest
