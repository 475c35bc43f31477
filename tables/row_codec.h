// Converts one row between fp32 values and its stored form. Integer rows get the scale, bias and
// codes of FBGEMM's "SBHalf" quantiser, which is the one that TorchRec uses.

#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "tables/row_format.h"

namespace hotrow {

// Names the first that is not. The values are those of the columns from `first_column` on.
absl::Status CheckFinite(std::span<const float> values, size_t first_column = 0);

// Writes `format.stride()` bytes from `format.dim` values. Fails if a value is not finite, or is
// too large for the format.
absl::Status EncodeRow(RowFormat format, std::span<const float> values, std::byte* row);

// Writes `format.dim` values. `row` needs no alignment.
void DecodeRow(RowFormat format, const std::byte* row, std::span<float> values);

// Among rows that are `format.stride()` apart, the first that holds a NaN or an infinity.
std::optional<size_t> FindNonFiniteRow(RowFormat format, std::span<const std::byte> rows);

// Writes `columns` of a row as a row of their own, padding included, with no change of value.
void CopyColumns(RowFormat format, const std::byte* row, uint32_t first_column, uint32_t columns,
                 std::byte* out);

}  // namespace hotrow
