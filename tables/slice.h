// Part of a table: every so many rows, and a run of columns.

#pragma once

#include <cstdint>
#include <optional>

#include "base/bits.h"

namespace hotrow {

struct Slice {
  static constexpr Slice Whole(uint64_t rows, uint32_t dim) { return {0, 1, rows, 0, dim}; }

  // The `part`th of `parts` that take the rows in turn, so that each has as many low ids.
  constexpr Slice RowPart(uint32_t part, uint32_t parts) const {
    return {RowAt(part), row_step * parts, CeilDiv(rows - part, parts), first_column, columns};
  }

  // The `part`th of `parts` runs of columns, whose widths differ by at most one.
  constexpr Slice ColumnPart(uint32_t part, uint32_t parts) const {
    const uint32_t begin = columns * part / parts;
    const uint32_t end = columns * (part + 1) / parts;
    return {first_row, row_step, rows, first_column + begin, end - begin};
  }

  // A slice of this one, in terms of the table.
  constexpr Slice Subslice(const Slice& inner) const {
    return {RowAt(inner.first_row), row_step * inner.row_step, inner.rows,
            first_column + inner.first_column, inner.columns};
  }

  // The table's number for one of the slice's rows.
  constexpr uint64_t RowAt(uint64_t row) const { return first_row + row * row_step; }

  // The slice's number for one of the table's rows, if it has it.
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
};

}  // namespace hotrow
