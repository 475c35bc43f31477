// Reads a table's rows from whatever form its checkpoint has them in, and gives them in the row
// format, at the narrowest precision that keeps their values. Immutable and thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tables/found_table.h"
#include "tables/row_format.h"

namespace hotrow {

class StoredRows {
 public:
  // Fails unless the tensor is packed, is a matrix of floats that can be a table, or fits its
  // foreign format.
  static absl::StatusOr<StoredRows> Open(const FoundTable& table);

  RowFormat format() const { return format_; }

  // In the tensor.
  uint64_t row_bytes() const { return tensor_.bytes / tensor_.shape[0]; }

  // Whether each row's bytes in the file are in format() already, less perhaps the padding.
  bool verbatim() const { return !needs_import() && !tensor_.column_major && !tensor_.big_endian; }

  // Rows `first`, `first + step`, ..., each in one run of little-endian bytes.
  struct Raw {
    const std::byte* operator[](size_t row) const { return &bytes[row * stride]; }

    std::unique_ptr<std::byte[]> bytes;
    size_t stride;
  };
  absl::StatusOr<Raw> Read(uint64_t first, uint64_t step, uint64_t count) const;

  // If not, a raw row is in format().
  bool needs_import() const { return foreign_ || tensor_.dtype == "F64"; }

  // Writes `format().stride()` bytes. `scratch` has room for a row's values.
  absl::Status Import(const std::byte* raw, std::span<float> scratch, std::byte* row) const;

 private:
  StoredRows() = default;

  absl::Status OpenFloats();
  absl::Status OpenForeign();
  absl::Status ImportCodes(const std::byte* raw, std::span<float> scratch, std::byte* row) const;

  StoredTensor tensor_;
  std::vector<StoredTensor> scales_and_biases_;  // For the split layout.
  std::optional<ForeignFormat> foreign_;
  RowFormat format_;
};

}  // namespace hotrow
