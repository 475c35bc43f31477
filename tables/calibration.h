// Chooses a power-of-two scale for a table that is converted to a narrow precision. Thread-safe.
//
// fp8, fp16 and the fp16 scale and bias of an integer row cover a narrow range. Values far below
// that range would become zeros, and values above it would overflow. Such a table is stored divided
// by a power of two, which is exact. A table of ordinary magnitude is not scaled, so it gets the
// same codes as in FBGEMM.

#pragma once

#include "absl/status/statusor.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

// Returns `table`, which must not be a slice, with the exponent that suits its values. If none
// does, the error names a precision that would hold them. The result depends only on the values, so
// every shard and replica gets the same exponent.
//
// It reads a sample of the rows, and reads all of them only if the sample's exponent leaves little
// headroom for larger values. A row that overflows despite the headroom fails when it is read.
absl::StatusOr<TableSource> Calibrate(const TableSource& table, const LoadOptions& options = {});

// The same for a table that may be a snapshot's copy of `base`. The base decides, so that folding
// changes no row.
absl::StatusOr<TableSource> CalibrateFrom(const TableSource& base, const TableSource& table,
                                          const LoadOptions& options);

}  // namespace hotrow
