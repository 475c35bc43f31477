// Lays a model's tables end to end in one allocation, so that small ones share huge pages.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/bits.h"
#include "tables/table_source.h"

namespace hotrow {

struct TableLayout {
  explicit TableLayout(std::span<const TableSource> tables) {
    for (const TableSource& table : tables) {
      offsets.push_back(bytes);
      bytes += RoundUp(table.bytes(), kCacheLine);
    }
    bytes += kRowOverread;
  }

  std::vector<size_t> offsets;
  size_t bytes = 0;
};

}  // namespace hotrow
