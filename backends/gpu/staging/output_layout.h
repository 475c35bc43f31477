// Decides where the kernels write each of a batch's outputs. Not thread-safe.
//
// They write straight to an output that is in the GPU's memory or in its pinned reply buffers.
// Any other is written to a pinned *bounce buffer*, and the host moves it from there.

#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "backends/gpu/runtime.h"
#include "base/bits.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

// Columns of a matrix, as a kernel addresses them.
struct DeviceColumns {
  uintptr_t address;
  size_t stride;
};

class OutputLayout {
 public:
  // `replies` is the pinned memory that reply buffers are lent from.
  explicit OutputLayout(const Memory& replies)
      : replies_host_(std::bit_cast<uintptr_t>(replies.host)),
        replies_device_(replies.device),
        replies_bytes_(replies.bytes) {}

  // Starts a new batch.
  void Reset() { host_copies_.clear(); }

  bool IsPinned(const OutputColumns& columns) const {
    return std::bit_cast<uintptr_t>(columns.buffer) - replies_host_ < replies_bytes_;
  }

  // The columns must be in the GPU's memory if `on_device` is set, and otherwise pinned.
  DeviceColumns Locate(const OutputColumns& columns, bool on_device) const {
    const uintptr_t start = std::bit_cast<uintptr_t>(columns.buffer) + columns.offset;
    return {on_device ? start : start - replies_host_ + replies_device_, columns.stride};
  }

  // The bytes of the bounce buffer that Place() takes for an item of a table of that `dim`.
  size_t BounceBytes(const WorkItem& item, size_t dim) const {
    if (item.output_on_device || IsPinned(item.output)) return 0;
    return RoundUp(item.output_rows() * dim * SizeOf(item.output_type), kBounceAlignment);
  }

  void SetBounceBuffer(const Memory& memory) {
    bounce_host_ = memory.host;
    bounce_device_ = memory.device;
    bounce_used_ = 0;
  }

  // Returns where the kernel must write an item's output.
  DeviceColumns Place(const WorkItem& item, size_t dim) {
    const size_t bytes = BounceBytes(item, dim);
    if (bytes == 0) return Locate(item.output, item.output_on_device);
    const size_t row_bytes = dim * SizeOf(item.output_type);
    CopyOnHost(
        {{bounce_used_, row_bytes, bounce_host_}, item.output, item.output_rows(), row_bytes});
    return {bounce_device_ + std::exchange(bounce_used_, bounce_used_ + bytes), row_bytes};
  }

  // Adds a copy for the host to make, in order, once the kernels have ended.
  void CopyOnHost(const ColumnCopy& copy) { host_copies_.push_back(copy); }
  std::span<const ColumnCopy> host_copies() const { return host_copies_; }

 private:
  static constexpr size_t kBounceAlignment = 16;

  uintptr_t replies_host_;
  uintptr_t replies_device_;
  size_t replies_bytes_;

  std::byte* bounce_host_ = nullptr;
  uintptr_t bounce_device_ = 0;
  size_t bounce_used_ = 0;

  std::vector<ColumnCopy> host_copies_;
};

}  // namespace hotrow::gpu
