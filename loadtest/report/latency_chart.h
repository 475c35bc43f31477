#pragma once

#include <span>
#include <string>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// Latency against throughput as an <svg> element, with a line per percentile, or nothing if no
// request succeeded. Its only text is numbers and its own labels.
std::string LatencyChart(std::span<const Run> runs);

}  // namespace hotrow::loadtest
