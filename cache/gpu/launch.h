// The arguments of the GPU cache's kernels (kernels.cuh) and of the kernel that updates rows
// (scatter.cuh). They are plain values, and every pointer and address in them must be valid on the
// GPU.

#pragma once

#include <cstdint>

#include "cache/counts.h"
#include "cache/directory.h"
#include "kernels/gpu/launch.h"

namespace hotrow::gpu {

// Where the complete copies of a list of rows are.
struct RowPlaces {
  uintptr_t base = 0;                    // Row r is at `base + r * stride`,
  const uintptr_t* addresses = nullptr;  // unless the table has grown, and this has one for each.
};

// A run of lookups in one cached table. Each thread handles one lookup.
struct alignas(16) CacheItem {
  cache::TableCache cache;
  RowPlaces host_rows;
  int64_t* entries;  // Row numbers or padding, which the kernels turn into addresses.
  uint32_t count;
  uint32_t table;
  uint32_t first_block;
};

struct alignas(16) RowCopy {
  uintptr_t from;
  uintptr_t to;
};

// The rows that one block of Claim() has found slots for, and that the same block of Fill() copies.
struct RowCopies {
  uint32_t count;
  uint32_t stride;
  RowCopy rows[kBlockThreads];
};

// The argument of Probe(), Claim() and Fill().
struct CacheLaunch {
  BlockMap<CacheItem> map;

  // Each block writes its own entry of these, so they need no clearing and no atomics.
  RowCopies* copies = nullptr;
  cache::Counts* counts = nullptr;

  uint64_t epoch = 0;
  uint64_t oldest_epoch = 0;  // That of the oldest batch that may still read the cache.
  uint32_t warp_width = 0;
};

// New values for some rows of one table. Each thread writes one word of one row.
struct alignas(16) ScatterItem {
  cache::TableCache cache;  // Its `ways` is null unless the table is cached.
  RowPlaces places;
  const int64_t* rows;
  uintptr_t values;  // The new rows, one stride apart.
  uint32_t count;
  uint32_t stride;
  uint32_t first_block;
};

using ScatterLaunch = BlockMap<ScatterItem>;

// Rows are copied 16 bytes at a time, unless they are narrower than that.
constexpr uint32_t WordsInRow(uint32_t stride) { return stride < 16 ? stride : stride / 16; }

}  // namespace hotrow::gpu
