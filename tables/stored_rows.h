// StoredRows reads a table's rows in whatever form its checkpoint has them, and converts them to
// hotrow's row format (row_format.h) at the narrowest precision that keeps their values. It is
// immutable and thread-safe.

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
  // Fails unless the tensor is packed, is a float matrix of a valid size, or matches the quantised
  // format that `table.foreign` describes.
  static absl::StatusOr<StoredRows> Open(const FoundTable& table);

  RowFormat format() const { return format_; }

  // Returns the size of one row in the checkpoint's tensor.
  uint64_t row_bytes() const { return tensor_.bytes / tensor_.shape[0]; }

  // Returns whether the rows in the file are already in format(), apart from padding.
  bool verbatim() const { return !needs_import() && !tensor_.column_major && !tensor_.big_endian; }

  // Rows as the checkpoint encodes them, but each contiguous and little-endian.
  struct Raw {
    const std::byte* operator[](size_t row) const { return &bytes[row * stride]; }

    std::unique_ptr<std::byte[]> bytes;
    size_t stride;
  };

  // Reads `count` rows: `first`, `first + step`, and so on.
  absl::StatusOr<Raw> Read(uint64_t first, uint64_t step, uint64_t count) const;

  // Returns whether raw rows must go through Import(). If not, they are in format() already.
  bool needs_import() const { return foreign_ || tensor_.dtype == "F64"; }

  // Converts a raw row to format(), and writes `format().stride()` bytes to `row`. `scratch` must
  // hold one float for each column.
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
