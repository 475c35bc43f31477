// Converts one row between fp32 values and its stored form (row_format.h). Integer rows get the
// scale, bias and codes of FBGEMM's "SBHalf" quantiser, which is the one that TorchRec uses. The
// functions are thread-safe.

#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "tables/row_format.h"

namespace hotrow {

// Fails if a value is not finite, and names its column. `values` starts at column `first_column`.
absl::Status CheckFinite(std::span<const float> values, size_t first_column = 0);

// Writes `format.stride()` bytes from `format.dim` values. Fails if a value is not finite, or is
// too large for the format.
absl::Status EncodeRow(RowFormat format, std::span<const float> values, std::byte* row);

// Writes `format.dim` values. `row` needs no alignment.
void DecodeRow(RowFormat format, const std::byte* row, std::span<float> values);

// Returns the index of the first row that holds a NaN or an infinity. The rows are
// `format.stride()` bytes apart.
std::optional<size_t> FindNonFiniteRow(RowFormat format, std::span<const std::byte> rows);

// Copies a range of a row's columns to `out` as a narrower row, including its padding. No value
// changes.
void CopyColumns(RowFormat format, const std::byte* row, uint32_t first_column, uint32_t columns,
                 std::byte* out);

}  // namespace hotrow
