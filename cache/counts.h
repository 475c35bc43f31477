// The cache statistics of some of a batch's lookups in one table. A plain value, which GPU kernels
// also write.

#pragma once

#include <cstdint>

namespace hotrow::cache {

struct Counts {
  uint32_t table = 0;
  uint32_t hits = 0;
  uint32_t misses = 0;
  uint32_t fetched_rows = 0;  // Rows that were read from the table's file or from host memory.
  uint32_t evictions = 0;
};

}  // namespace hotrow::cache
