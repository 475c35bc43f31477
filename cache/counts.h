// What became of some lookups in one cached table.

#pragma once

#include <cstdint>

namespace hotrow::cache {

struct Counts {
  uint32_t table = 0;
  uint32_t hits = 0;
  uint32_t misses = 0;
  uint32_t fetched_rows = 0;  // Read from the slow tier.
  uint32_t evictions = 0;
};

}  // namespace hotrow::cache
