// Lays a model's tables of one tier end to end in one allocation, so that small ones share huge
// pages.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bits.h"
#include "tables/table_source.h"

namespace hotrow {

// Where all of a table's rows are.
enum class Tier : uint8_t { kFast, kSlow };

constexpr Tier TierOf(Placement placement) {
  return placement == Placement::kResident ? Tier::kFast : Tier::kSlow;
}

struct TableLayout {
  TableLayout(std::span<const TableSource> tables, Tier tier) {
    for (const TableSource& table : tables) {
      offsets.push_back(bytes);
      if (TierOf(table.placement()) == tier) bytes += RoundUp(table.bytes(), kCacheLine);
    }
    if (bytes > 0) bytes += kRowOverread;
  }

  std::vector<size_t> offsets;  // Per table; meaningless for those of the other tier.
  size_t bytes = 0;
};

}  // namespace hotrow
