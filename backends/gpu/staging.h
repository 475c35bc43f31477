// Lays out all that the kernels need for a batch in one buffer, which goes up in one copy.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/gpu/launch.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

struct StagedBatch {
  PoolLaunch pool;
  PermuteLaunch permute;
  size_t bytes = 0;  // To upload.
};

struct Staging {
  // What Write() fills.
  size_t Bytes() const;

  // Writes to `host`, for kernels that will find those bytes at `input` and write to `output`.
  StagedBatch Write(std::byte* host, uintptr_t input, uintptr_t output) const;

  std::span<const TableView> tables;
  std::span<const WorkItem> items;
  std::span<const ColumnCopy> copies;
  uint32_t warp_width;
};

}  // namespace hotrow::gpu
