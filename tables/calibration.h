// Fits a conversion to the magnitude of a table's values.
//
// fp8, fp16 and the fp16 scale and bias of an integer row cover a narrow range. Values far below it
// would become zeros, and those above it would overflow. Such a table is stored divided by a power
// of two, which loses nothing. A table of ordinary magnitude is not, and so gets FBGEMM's codes.

#pragma once

#include "absl/status/statusor.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

// Gives a whole table its exponent, or fails with a precision that would hold it. The result
// depends only on the values, so every shard and replica gets the same one.
//
// It reads a sample of the rows, and all of them only if the exponent leaves little room for larger
// values. A row that overflows in spite of that room is refused when it is read.
absl::StatusOr<TableSource> Calibrate(const TableSource& table, const LoadOptions& options = {});

}  // namespace hotrow
