// A list of the rows that a cache holds, with their recency and frequency but not their values. It
// is enough to warm up another cache, of any size or policy and on any device. Plain values.

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace hotrow::cache {

// One cached row, packed into 64 bits.
struct HotRow {
  static HotRow Of(uint64_t row, uint64_t rank, uint64_t frequency) {
    return {row << 8 | rank << 4 | frequency};
  }

  // Returns the same rank and frequency with another row number.
  HotRow WithRow(uint64_t other_row) const { return Of(other_row, rank(), frequency()); }

  uint64_t row() const { return bits >> 8; }

  // The number of rows in its set that were used more recently.
  uint64_t rank() const { return bits >> 4 & 0xF; }

  uint64_t frequency() const { return bits & 0xF; }  // 0 if the cache counts no frequencies.

  uint64_t bits;
};

// One list for each table of the model.
using HotRows = std::vector<std::vector<HotRow>>;

// The same, in a form that outlasts a keyed table's row numbers. If a table has `keys`, the row()
// of each of its entries is a position in that list, which has a key for each entry.
struct HotIds {
  HotRows rows;
  std::map<size_t, std::vector<int64_t>> keys;  // By table.
};

}  // namespace hotrow::cache
