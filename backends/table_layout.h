// Lays a model's tables of one placement end to end in one allocation, so that small ones share
// huge pages.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/bits.h"
#include "tables/table_source.h"

namespace hotrow {

struct TableLayout {
  TableLayout(std::span<const TableSource> tables, Placement placement) {
    for (const TableSource& table : tables) {
      offsets.push_back(bytes);
      if (table.placement() == placement) bytes += RoundUp(table.bytes(), kCacheLine);
    }
    if (bytes > 0) bytes += kRowOverread;
  }

  std::vector<size_t> offsets;  // Per table; meaningless for those placed elsewhere.
  size_t bytes = 0;
};

}  // namespace hotrow
