// The lookups that answer a request, and where each result goes. It borrows the request's ids and
// its output buffer.

#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/request/output_buffer.h"
#include "kernels/work_item.h"

namespace hotrow {

// The `tag` of an item whose unknown keys another item reports.
inline constexpr uint32_t kNoTag = UINT32_MAX;

// A work item whose output may have no memory yet.
struct PlannedItem : WorkItem {
  uint32_t dim() const { return static_cast<uint32_t>(row_bytes / SizeOf(output_type)); }
  size_t output_bytes() const { return output_rows() * row_bytes; }

  // As TakeFront(), but the result keeps its destination.
  PlannedItem TakeBags(size_t count, size_t total_length) {
    return {TakeFront(count, total_length), row_bytes, destination};
  }

  // Returns the output, with its `buffer` set.
  absl::StatusOr<OutputColumns> Place() const;

  size_t row_bytes = 0;                 // How much of each output row it writes.
  OutputBuffer* destination = nullptr;  // Null if `output.buffer` is set already.
};

// Copies within one output buffer, which run after the items that write to it.
struct PlannedCopies {
  // Runs them on the CPU.
  absl::Status Run() const;

  std::vector<ColumnCopy> list;
  OutputBuffer* buffer = nullptr;
};

struct LookupPlan {
  std::vector<PlannedItem> items;
  PlannedCopies copies;          // For features that are in more than one tensor.
  bool asks_every_rank = false;  // Even those that have nothing to look up.
};

}  // namespace hotrow
