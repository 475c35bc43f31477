// Packs everything that the kernels need for a batch into one buffer, so that it is uploaded in one
// copy. Not thread-safe; each batch has its own Staging.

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

// The kernels' arguments for one batch.
struct StagedBatch {
  CacheLaunch cache;  // Pipeline::Submit() sets its epoch.
  PoolLaunch pool;
  PermuteLaunch permute;
  size_t bytes = 0;  // The number of bytes to upload.
};

struct Staging {
  // The number of bytes that Write() fills.
  size_t Bytes() const;

  // Where the cache's counts are in the output buffer. They follow the pooled output, and are
  // downloaded with it.
  ByteRange CountsRange() const;

  // Writes the batch to `host`. `input` is the GPU address that it will be uploaded to, and
  // `output` is the GPU address of the output buffer, which has the columns that name no buffer.
  // Any that they do name is in the GPU's memory.
  StagedBatch Write(std::byte* host, uintptr_t input, uintptr_t output) const;

  std::span<const TableView> tables;
  std::span<const WorkItem> items;
  std::span<const ColumnCopy> copies;
  uint32_t warp_width;
  size_t output_bytes = 0;
  cache::CacheStorage* cache_storage = nullptr;  // Null if no table is cached.
};

}  // namespace hotrow::gpu
