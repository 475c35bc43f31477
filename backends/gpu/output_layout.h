// Lays out a batch's outputs, which may be anywhere in host memory, in one buffer on the GPU, so
// that they are downloaded in one copy. Outputs that stay on the GPU are left where they are.
// Immutable.
//
// Columns that are side by side on the host are side by side on the GPU too. So the kernels
// assemble whole rows of a reply, and the host has only to move those rows.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/work_item.h"

namespace hotrow::gpu {

class OutputLayout {
 public:
  OutputLayout() = default;
  OutputLayout(std::span<const TableView> tables, std::span<const WorkItem> items,
               std::span<const ColumnCopy> copies);

  // The batch's items and copies, with offsets into the GPU's buffer, and that buffer's size.
  std::span<const WorkItem> items() const { return items_; }
  std::span<const ColumnCopy> copies() const { return copies_; }
  size_t bytes() const { return bytes_; }

  // Moves the rows from a download of the GPU's buffer to where the batch asked for them.
  void Deliver(std::byte* downloaded) const;

 private:
  // Returns where the columns that start at `host` are on the GPU.
  OutputColumns OnDevice(const OutputColumns& host) const;

  std::vector<WorkItem> items_;
  std::vector<ColumnCopy> copies_;
  std::vector<ColumnCopy> blocks_;  // From the GPU's buffer to the host, in order of host address.
  size_t bytes_ = 0;
};

}  // namespace hotrow::gpu
