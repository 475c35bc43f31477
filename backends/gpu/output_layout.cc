#include "backends/gpu/output_layout.h"

#include <algorithm>
#include <cstdint>

#include "base/bits.h"
#include "kernels/cpu/permute.h"
#include "kernels/gpu/launch.h"

namespace hotrow::gpu {
namespace {

uintptr_t StartOf(const OutputColumns& columns) {
  return reinterpret_cast<uintptr_t>(columns.buffer) + columns.offset;
}

uintptr_t HostStartOf(const ColumnCopy& block) { return StartOf(block.to); }

// Whether `next` has the columns that follow those of `block`, in the same rows, and would be
// aligned for fp32 values there.
bool Continues(const ColumnCopy& block, const ColumnCopy& next) {
  return block.row_bytes % sizeof(float) == 0 && next.to.buffer == block.to.buffer &&
         next.rows == block.rows && next.to.stride == block.to.stride &&
         HostStartOf(next) == HostStartOf(block) + block.row_bytes &&
         block.row_bytes + next.row_bytes <= block.to.stride;
}

}  // namespace

OutputLayout::OutputLayout(std::span<const TableView> tables, std::span<const WorkItem> items,
                           std::span<const ColumnCopy> copies)
    : items_(items.begin(), items.end()), copies_(copies.begin(), copies.end()) {
  std::vector<ColumnCopy> written = copies_;
  for (const WorkItem& item : items) {
    if (item.output_on_device) continue;
    written.push_back({.to = item.output,
                       .rows = item.output_rows(),
                       .row_bytes = tables[item.table].format.dim * SizeOf(item.output_type)});
  }
  std::erase_if(written, [](const ColumnCopy& columns) { return columns.rows == 0; });
  std::ranges::sort(written, {}, HostStartOf);
  for (const ColumnCopy& columns : written) {
    if (!blocks_.empty() && Continues(blocks_.back(), columns)) {
      blocks_.back().row_bytes += columns.row_bytes;
    } else {
      blocks_.push_back(columns);
    }
  }
  for (ColumnCopy& block : blocks_) {
    block.from = {bytes_, block.row_bytes};
    bytes_ += RoundUp(block.rows * block.row_bytes, kChunkBytes);
  }

  for (WorkItem& item : items_) {
    if (item.output_rows() > 0 && !item.output_on_device) item.output = OnDevice(item.output);
  }
  std::erase_if(copies_, [](const ColumnCopy& copy) { return copy.rows == 0; });
  for (ColumnCopy& copy : copies_) {
    copy.from = OnDevice(copy.from);
    copy.to = OnDevice(copy.to);
  }
}

OutputColumns OutputLayout::OnDevice(const OutputColumns& host) const {
  const ColumnCopy& block = *--std::ranges::upper_bound(blocks_, StartOf(host), {}, HostStartOf);
  return {block.from.offset + (StartOf(host) - HostStartOf(block)), block.from.stride};
}

void OutputLayout::Deliver(std::byte* downloaded) const {
  for (ColumnCopy block : blocks_) {
    block.from.buffer = downloaded;
    cpu::Permute({&block, 1});
  }
}

}  // namespace hotrow::gpu
