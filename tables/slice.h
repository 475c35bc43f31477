// A Slice is the part of a table that one shard or device holds: every `row_step`th row, and a
// range of columns. It is a plain value with no locking.
//
// A keyed table is dealt out by key instead, with HashOfKey() in place of the row's number. Its
// slices' `rows` are estimates, until their keys have been read.

#pragma once

#include <cstdint>
#include <optional>

#include "base/bits.h"

namespace hotrow {

// Shards must agree on this, so changing it must change their fingerprint too.
constexpr uint32_t HashOfKey(int64_t key) {
  return static_cast<uint32_t>(MixBits(MixBits(static_cast<uint64_t>(key))) >> 32);
}

struct Slice {
  static constexpr Slice Whole(uint64_t rows, uint32_t dim, bool by_key = false) {
    return {0, 1, rows, 0, dim, by_key};
  }

  // Deals the rows round-robin into `parts` slices, and returns slice number `part`. That spreads
  // the low ids evenly.
  constexpr Slice RowPart(uint32_t part, uint32_t parts) const {
    const uint64_t count = CeilDiv(by_key ? rows : rows - part, parts);
    return {RowAt(part), row_step * parts, count, first_column, columns, by_key};
  }

  // Splits the columns into `parts` ranges whose widths differ by at most one, and returns range
  // number `part`.
  constexpr Slice ColumnPart(uint32_t part, uint32_t parts) const {
    const uint32_t begin = columns * part / parts;
    const uint32_t end = columns * (part + 1) / parts;
    return {first_row, row_step, rows, first_column + begin, end - begin, by_key};
  }

  // Converts `inner`, which is relative to this slice, into a slice of the table.
  constexpr Slice Subslice(const Slice& inner) const {
    // `inner` may be of the version's base, and this of a snapshot that has other keys.
    const uint64_t count = by_key ? CeilDiv(rows, inner.row_step) : inner.rows;
    return {RowAt(inner.first_row),
            row_step * inner.row_step,
            count,
            first_column + inner.first_column,
            inner.columns,
            by_key};
  }

  constexpr bool Owns(int64_t key) const {
    return row_step == 1 || HashOfKey(key) % row_step == first_row;
  }

  // Converts a row number in the slice to the row number in the table.
  constexpr uint64_t RowAt(uint64_t row) const { return first_row + row * row_step; }

  // Converts a row number in the table to the row number in the slice, if the slice has that row.
  constexpr std::optional<uint64_t> Find(uint64_t table_row) const {
    const uint64_t row = (table_row - first_row) / row_step;
    if (table_row < first_row || row >= rows || RowAt(row) != table_row) return std::nullopt;
    return row;
  }

  bool operator==(const Slice&) const = default;

  uint64_t first_row = 0;
  uint64_t row_step = 1;
  uint64_t rows = 0;
  uint32_t first_column = 0;
  uint32_t columns = 0;
  bool by_key = false;
};

}  // namespace hotrow
