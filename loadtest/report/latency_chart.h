// Draws the chart of the HTML report. Thread-safe.

#pragma once

#include <span>
#include <string>

#include "loadtest/report/report.h"

namespace hotrow::loadtest {

// Returns an <svg> element that plots latency against throughput, with a line for each percentile,
// or "" if no request succeeded. It holds only numbers and fixed labels, so it needs no escaping.
std::string LatencyChart(std::span<const Run> runs);

}  // namespace hotrow::loadtest
