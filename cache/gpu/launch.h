// What the host tells the cache's kernels. Every pointer and address here is one that the GPU can
// use. A thread takes one row number, and a block belongs to one table.

#pragma once

#include <cstdint>

#include "cache/counts.h"
#include "cache/directory.h"
#include "kernels/gpu/launch.h"

namespace hotrow::gpu {

// A run of lookups in one cached table.
struct alignas(16) CacheItem {
  cache::TableCache cache;
  uintptr_t host_rows;  // Row r is in host memory at `home + r * cache.stride`.
  int64_t* entries;     // Row numbers or padding, which the kernels turn into addresses.
  uint32_t count;
  uint32_t table;
  uint32_t first_warp;
};

// For both kernels.
struct CacheLaunch {
  WarpMap<CacheItem> map;           // Its "warps" are whole blocks.
  cache::Counts* counts = nullptr;  // Each block writes one, so they need no clearing or atomics.
  uint64_t epoch = 0;
  uint32_t warp_width = 0;
};

}  // namespace hotrow::gpu
