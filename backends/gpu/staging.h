// Lays out all that the kernels need for a batch in one buffer, which goes up in one copy.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/system/file.h"
#include "cache/cache_storage.h"
#include "cache/gpu/launch.h"
#include "kernels/gpu/launch.h"
#include "kernels/work_item.h"

namespace hotrow::gpu {

struct StagedBatch {
  CacheLaunch cache;  // Its time is not set.
  PoolLaunch pool;
  PermuteLaunch permute;
  size_t bytes = 0;  // To upload.
};

struct Staging {
  // What Write() fills.
  size_t Bytes() const;

  // Where the cache's counts are in the output. They follow the sums, and come down with them.
  ByteRange CountsRange() const;

  // Writes to `host`, for kernels that will find those bytes at `input` and write to `output`.
  StagedBatch Write(std::byte* host, uintptr_t input, uintptr_t output) const;

  std::span<const TableView> tables;
  std::span<const WorkItem> items;
  std::span<const ColumnCopy> copies;
  uint32_t warp_width;
  size_t output_bytes = 0;
  cache::CacheStorage* cache_storage = nullptr;  // Null if no table is cached.
};

}  // namespace hotrow::gpu
