// Places a model's tables of one memory tier one after another in a single allocation, so that
// small tables share huge pages. A plain value.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bits.h"
#include "tables/table_source.h"

namespace hotrow {

// Where the complete copy of a table is. The fast tier is the device's own memory. The slow tier is
// host memory for a GPU, and the table's file for the CPU.
enum class Tier : uint8_t { kFast, kSlow };

constexpr Tier TierOf(Placement placement) {
  return placement == Placement::kResident ? Tier::kFast : Tier::kSlow;
}

struct TableLayout {
  // So that a row of 256 bytes lies in two of a GPU's 128-byte cache lines, and not in three.
  static constexpr size_t kAlignment = 256;

  // A keyed table may be left out, to have an allocation of its own that can grow.
  enum class Keyed : uint8_t { kIncluded, kLeftOut };

  TableLayout(std::span<const TableSource> tables, Tier tier, Keyed keyed = Keyed::kIncluded) {
    for (const TableSource& table : tables) {
      offsets.push_back(bytes);
      if (keyed == Keyed::kLeftOut && table.slice().by_key) continue;
      if (TierOf(table.placement()) == tier) bytes += RoundUp(table.bytes(), kAlignment);
    }
    if (bytes > 0) bytes += kRowOverread;
  }

  // One for each table. Those of the tables that it does not hold mean nothing.
  std::vector<size_t> offsets;

  size_t bytes = 0;
};

}  // namespace hotrow
