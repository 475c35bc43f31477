// A table's rows as a backend wants them: any range, in the row format, converted from the
// checkpoint as it is read. Immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tables/found_table.h"

namespace hotrow {

struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;
};

class TableSource {
 public:
  // Fails unless the tensor is packed, or is a matrix of F64, F32, F16 or BF16 that can be a table.
  // Without a `precision` the rows stay as stored, except that F64 becomes fp32.
  static absl::StatusOr<TableSource> Create(FoundTable table, std::optional<Precision> precision);

  const std::string& name() const { return table_.name; }
  const StoredTensor& tensor() const { return table_.tensor; }
  const std::string& origin() const { return table_.source; }  // The key before any packing.
  const TableSettings& settings() const { return table_.settings; }
  Placement placement() const { return settings().placement; }
  RowFormat format() const { return format_; }
  uint64_t rows() const { return tensor().shape[0]; }
  uint64_t bytes() const { return rows() * format_.stride(); }
  uint64_t stored_row_bytes() const { return tensor().bytes / rows(); }
  std::optional<Precision> stored_precision() const { return stored_precision_; }

  // If not, a kernel can use the rows as they are in the file, `stored_row_bytes()` apart.
  bool needs_converting() const { return stored_precision_ != format_.precision; }

  // Writes `range.count * format().stride()` bytes, and holds the range's stored bytes meanwhile.
  // A row that cannot be converted fails with the table's name and the row's number.
  absl::Status Read(RowRange range, std::byte* out) const;

 private:
  TableSource() = default;

  absl::Status Convert(const std::byte* stored, std::span<float> values, std::byte* out) const;

  FoundTable table_;
  std::optional<Precision> stored_precision_;  // Nothing for F64.
  RowFormat format_;
};

}  // namespace hotrow
