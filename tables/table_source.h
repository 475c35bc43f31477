// A TableSource is what a backend loads a table from. It reads any range of rows of a table, or of
// a slice of one, and converts them from the checkpoint's form to the served precision and row
// format. It is immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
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

class ErrorMeter;

struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;
};

class TableSource {
 public:
  // If `precision` is unset, the rows keep their stored precision, except that F64 and `fused_fp32`
  // become fp32. This reads no values, so call Calibrate() afterwards to scale a conversion to
  // them.
  static absl::StatusOr<TableSource> Create(FoundTable table, std::optional<Precision> precision);

  // Returns a source of the same values, which are stored divided by 2^exponent.
  TableSource WithExponent(int exponent) const;

  // Returns a source whose Read() also gives `meter` the error of each row that it rounds, under
  // the row's number in this source.
  TableSource Measured(std::shared_ptr<ErrorMeter> meter) const;

  // Returns a source of part of this one. Whole rows are converted before their columns are cut, so
  // a slice has exactly the table's values.
  TableSource Sliced(const Slice& inner) const;

  // A slice of a keyed table can be read only once one of these has said which rows it has: some of
  // the table's, in order, or all of them, of which `used_rows` belong to its keys. The result's
  // slice() no longer says which keys it owns.
  TableSource WithRows(std::vector<uint64_t> table_rows) const;
  TableSource WithEveryRow(uint64_t used_rows) const;

  const std::string& name() const { return table_->name; }
  const StoredTensor& tensor() const { return table_->tensor; }
  // The tensor's key in the original checkpoint, before any packing.
  const std::string& origin() const { return table_->source; }
  const TableSettings& settings() const { return table_->settings; }
  Placement placement() const { return settings().placement; }
  const Slice& slice() const { return slice_; }
  RowFormat format() const { return {whole_.precision, slice_.columns, whole_.exponent}; }
  uint64_t rows() const { return slice_.rows; }
  uint64_t used_rows() const { return used_rows_.value_or(rows()); }
  uint64_t bytes() const { return rows() * format().stride(); }
  const FoundTable& found() const { return *table_; }

  // Converts a row number in this source to the row number in the table.
  uint64_t TableRowOf(uint64_t row) const { return picked_ ? (*picked_)[row] : slice_.RowAt(row); }

  // Returns the bytes in the file from one row of this slice to the next.
  uint64_t stored_stride() const { return stored_.row_bytes() * slice_.row_step; }

  // Returns whether the values are re-encoded in another precision or scale, which may round them.
  bool is_encoded() const { return stored_.format() != whole_; }

  bool needs_converting() const { return !stored_.verbatim() || is_encoded(); }

  // Returns where the rows are in the file, or an error that says why a kernel cannot read them
  // directly from there.
  absl::StatusOr<ByteRange> FileRange() const;

  // Writes `range.count * format().stride()` bytes to `out`. It may hold a temporary copy of the
  // range's stored bytes. If a row is not finite or cannot be converted, the error names the table
  // and the row.
  absl::Status Read(RowRange range, std::byte* out) const;

 private:
  TableSource(FoundTable table, StoredRows stored, Precision precision);

  absl::Status Convert(RowRange range, std::byte* out) const;
  absl::Status ConvertRun(RowRange range, std::byte* out) const;
  absl::Status InRow(uint64_t row, const absl::Status& fault) const;

  uint64_t OffsetOf(uint64_t row) const {
    return tensor().offset + TableRowOf(row) * stored_.row_bytes();
  }

  std::shared_ptr<const FoundTable> table_;  // All slices of a table share it.
  StoredRows stored_;
  RowFormat whole_;
  Slice slice_;
  std::shared_ptr<const std::vector<uint64_t>> picked_;  // Set by WithRows().
  std::optional<uint64_t> used_rows_;
  std::shared_ptr<ErrorMeter> meter_;  // Set by Measured().
};

// Returns evenly spaced ranges of rows as a sample of the table. They cover all of a small table.
std::vector<RowRange> SampleRows(const TableSource& table);

}  // namespace hotrow
