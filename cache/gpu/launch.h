// The arguments of the GPU cache's kernels (kernels.cuh). They are plain values, and every pointer
// and address in them must be valid on the GPU. Each thread handles one lookup, and each block
// handles lookups in one table.

#pragma once

#include <cstdint>

#include "cache/counts.h"
#include "cache/directory.h"
#include "kernels/gpu/launch.h"

namespace hotrow::gpu {

// A run of lookups in one cached table.
struct alignas(16) CacheItem {
  cache::TableCache cache;
  uintptr_t host_rows;  // Row r is in host memory at `host_rows + r * cache.stride`.
  int64_t* entries;     // Row numbers or padding, which the kernels turn into addresses.
  uint32_t count;
  uint32_t table;
  uint32_t first_warp;
};

// The argument of both Probe() and Fill().
struct CacheLaunch {
  WarpMap<CacheItem> map;  // Its `warp_width` is kBlockThreads, so it maps whole blocks to items.

  // Each block writes its own entry, so the counts need no clearing and no atomics.
  cache::Counts* counts = nullptr;

  uint64_t epoch = 0;
  uint32_t warp_width = 0;
};

}  // namespace hotrow::gpu
