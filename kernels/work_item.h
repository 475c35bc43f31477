// The input of the pooling and permute kernels on every device. These are plain values and views,
// which own no memory, and know nothing of requests or feature names.

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/spans.h"
#include "tables/row_format.h"
#include "tables/table_settings.h"

namespace hotrow {

// kFloat64 is for the partial sums of a long bag, and has no name because no reply has it. Every
// bag of such an item must have at least kMinSegmentRows rows.
enum class OutputType : uint8_t { kFloat32, kFloat16, kBfloat16, kFloat64 };
constexpr auto NamesOf(OutputType) { return std::array{"float32", "float16", "bfloat16"}; }
constexpr size_t SizeOf(OutputType type) {
  if (type == OutputType::kFloat64) return 8;
  return type == OutputType::kFloat32 ? 4 : 2;
}

// The CPU sums a bag in blocks of this many rows in fp32, and adds up the blocks in fp64. The sums
// of codes and of biases together can be three times a bag's magnitude, so the error is at most
// 3 * 48 * 2^-24 of that magnitude, which is below 1e-5.
inline constexpr size_t kBlockRows = 48;

// A very long bag is cut into segments, at multiples of this.
inline constexpr size_t kMinSegmentRows = 256 * kBlockRows;

// Where a table's rows are: row r starts at address `base + r * stride`.
struct TableView {
  RowFormat format;
  uintptr_t base = 0;
  size_t stride = 0;
};

// Returns a view in which each row number is the row's address, so that the rows can be anywhere.
// The caches use this to point the kernels at their slots.
constexpr TableView ByAddress(RowFormat format) { return {format, 0, 1}; }

// A range of columns of a matrix in an output buffer.
struct OutputColumns {
  std::byte* Row(size_t row) const { return buffer + offset + row * stride; }

  size_t offset = 0;  // Bytes from the buffer's start to the first row's first column.
  size_t stride = 0;  // Bytes from one row to the next.

  // Aligned for the output type. It is null until a batch is formed.
  std::byte* buffer = nullptr;
};

enum class Operation : uint8_t {
  kSum,     // One output row per bag.
  kGather,  // One output row per entry of `rows`.
};

// A group of lookups in one table, and where their output goes. The kernels validate nothing. Every
// entry of `rows` must be a row of the table or kPadding, and for kSum the `lengths` must add up to
// `rows.size()`. An item of a keyed table has keys for `rows`, until its batch resolves them.
struct WorkItem {
  uint32_t table = 0;
  Operation operation = Operation::kSum;
  OutputType output_type = OutputType::kFloat32;
  bool output_on_device = false;  // Whether the output's buffer is one of the GPU's own.

  // Names the item in reports of its unknown keys, and its pieces keep it. It is a position in a
  // list of whoever runs the item: a request, a peer's part of one, or a batch.
  uint32_t tag = 0;

  std::span<const int64_t> rows;
  std::span<const uint32_t> lengths;   // The size of each bag. Empty for kGather.
  std::span<const float> weights;      // Empty, or one per row. Empty for kGather.
  std::span<const uint32_t> divisors;  // Empty, or one per bag; 0 counts as 1. Empty for kGather.
  OutputColumns output;

  size_t output_rows() const { return operation == Operation::kSum ? lengths.size() : rows.size(); }

  size_t input_bytes() const {
    return rows.size_bytes() + lengths.size_bytes() + weights.size_bytes();
  }

  // Returns how many entries of `rows` are summed into an output row.
  size_t length(size_t output_row) const {
    return operation == Operation::kSum ? lengths[output_row] : 1;
  }

  // Returns the factor that an output row's sum is multiplied by, which is how a mean is computed.
  float factor(size_t output_row) const {
    return divisors.empty() ? 1 : 1 / static_cast<float>(std::max(divisors[output_row], 1U));
  }

  // Removes the first `count` output rows from this item, and returns them as a new item. Their
  // lengths must add up to `total_length`.
  WorkItem TakeFront(size_t count, size_t total_length) {
    WorkItem front = *this;
    front.rows = hotrow::TakeFront(rows, total_length);
    front.weights = hotrow::TakeFront(weights, total_length);
    front.lengths = hotrow::TakeFront(lengths, count);
    front.divisors = hotrow::TakeFront(divisors, count);
    output.offset += count * output.stride;
    return front;
  }
};

// Copies pooled columns to another place in the output, so that a feature is pooled only once even
// if several output groups contain it. If `from.stride` is 0, one row is copied to every row.
struct ColumnCopy {
  ColumnCopy Within(std::byte* buffer) const {
    return {{from.offset, from.stride, buffer}, {to.offset, to.stride, buffer}, rows, row_bytes};
  }

  OutputColumns from;
  OutputColumns to;
  size_t rows = 0;
  size_t row_bytes = 0;
};

}  // namespace hotrow
