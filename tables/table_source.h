// The rows of a table, or of a slice of one, as a backend wants them: any range, in the row format,
// converted from the checkpoint as it is read. Immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/found_table.h"
#include "tables/slice.h"
#include "tables/stored_rows.h"

namespace hotrow {

struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;
};

class TableSource {
 public:
  // Without a `precision` the rows stay as stored, except that F64 and `fused_fp32` become
  // fp32. Only the header is used: Calibrate() fits a conversion to the values.
  static absl::StatusOr<TableSource> Create(FoundTable table, std::optional<Precision> precision);

  // The same values, stored divided by 2^exponent.
  TableSource WithExponent(int exponent) const;

  // Rows are converted whole and then cut, so a slice has the table's values.
  TableSource Sliced(const Slice& inner) const;

  const std::string& name() const { return table_.name; }
  const StoredTensor& tensor() const { return table_.tensor; }
  const std::string& origin() const { return table_.source; }  // The key before any packing.
  const TableSettings& settings() const { return table_.settings; }
  Placement placement() const { return settings().placement; }
  const Slice& slice() const { return slice_; }
  RowFormat format() const { return {whole_.precision, slice_.columns, whole_.exponent}; }
  uint64_t rows() const { return slice_.rows; }
  uint64_t bytes() const { return rows() * format().stride(); }
  const FoundTable& found() const { return table_; }

  // In the file, from one of these rows to the next.
  uint64_t stored_stride() const { return stored_.row_bytes() * slice_.row_step; }

  // Whether the values are encoded afresh, which may round them.
  bool is_encoded() const { return stored_.format() != whole_; }

  bool needs_converting() const { return !stored_.verbatim() || is_encoded(); }

  // Where the rows are in the file, or why a kernel cannot use them as they are there.
  absl::StatusOr<ByteRange> InFile() const;

  // Writes `range.count * format().stride()` bytes, and holds the range's stored bytes meanwhile.
  // A row that is not finite, or cannot be converted, fails with the table's name and its number.
  absl::Status Read(RowRange range, std::byte* out) const;

 private:
  TableSource(FoundTable table, StoredRows stored, Precision precision);

  absl::Status Convert(RowRange range, std::byte* out) const;
  absl::Status InRow(uint64_t row, const absl::Status& fault) const;

  uint64_t OffsetOf(uint64_t row) const {
    return tensor().offset + slice_.RowAt(row) * stored_.row_bytes();
  }

  FoundTable table_;
  StoredRows stored_;
  RowFormat whole_;
  Slice slice_;
};

// Evenly spaced runs of rows that stand for the table. They cover a small one.
std::vector<RowRange> SampleRows(const TableSource& table);

}  // namespace hotrow
