// A table's rows as a backend wants them: any range, in the row format, converted from the
// checkpoint as it is read. Immutable and thread-safe.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "tables/row_format.h"
#include "tables/safetensors.h"

namespace hotrow {

// Where a backend keeps a table.
enum class Placement : uint8_t {
  kResident,  // In the device's own memory.
  kMapped,    // In host memory, which a GPU reads over the bus.
};
constexpr auto NamesOf(Placement) { return std::array{"resident", "mapped"}; }

struct RowRange {
  uint64_t first = 0;
  uint64_t count = 0;
};

class TableSource {
 public:
  // Fails unless `tensor` is a matrix of F64, F32, F16 or BF16 that can be a table. Without a
  // `precision` the rows stay as stored, except that F64 becomes fp32.
  static absl::StatusOr<TableSource> Create(std::string name, StoredTensor tensor,
                                            std::optional<Precision> precision,
                                            Placement placement = Placement::kResident);

  const std::string& name() const { return name_; }
  const StoredTensor& tensor() const { return tensor_; }
  RowFormat format() const { return format_; }
  Placement placement() const { return placement_; }
  uint64_t rows() const { return tensor_.shape[0]; }
  uint64_t bytes() const { return rows() * format_.stride(); }
  uint64_t stored_row_bytes() const { return tensor_.bytes / rows(); }

  // Writes `range.count * format().stride()` bytes, and holds the range's stored bytes meanwhile.
  // A row that cannot be converted fails with the table's name and the row's number.
  absl::Status Read(RowRange range, std::byte* out) const;

 private:
  TableSource() = default;

  absl::Status Convert(const std::byte* stored, std::span<float> values, std::byte* out) const;

  std::string name_;
  StoredTensor tensor_;
  std::optional<Precision> stored_precision_;  // Nothing for F64.
  RowFormat format_;
  Placement placement_ = Placement::kResident;
};

}  // namespace hotrow
