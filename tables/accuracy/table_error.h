// What a precision costs a table, in bytes and in accuracy. The functions are thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/accuracy/error_meter.h"
#include "tables/parallel_load.h"
#include "tables/table_source.h"

namespace hotrow {

struct TableError {
  // Describes `table` once it has been read. `keys` has the key of each row if they are not those
  // of the table's own tensor.
  static absl::StatusOr<TableError> Of(const TableSource& table, const ConversionError& error,
                                       std::span<const int64_t> keys = {});

  std::string table;
  Precision precision = Precision::kFp32;
  uint64_t bytes = 0;
  absl::Status refusal;  // Why the table cannot be served at this precision, if it cannot.
  ConversionError error;
  std::optional<std::string> worst_key;  // The key of the worst row, if it has one.
};

// Converts every row of `tables`, which must not be slices, to every precision as a server would.
// The results are by table, and then in the order of Precision. It keeps only a few rows in memory,
// and reports its progress in the bytes of `tables`. It fails if a table is refused even as fp32.
absl::StatusOr<std::vector<TableError>> ComparePrecisions(std::span<const TableSource> tables,
                                                          const LoadOptions& options);

}  // namespace hotrow
