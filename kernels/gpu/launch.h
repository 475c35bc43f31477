// The arguments of the GPU's pooling and permute kernels. They are plain values, and every pointer
// and address in them must be valid on the GPU.
//
// A thread sums one 16-byte chunk of each row of one bag. An item's (bag, chunk) pairs are assigned
// to consecutive threads, so a warp handles as many bags as fit: for example, sixteen int4 bags of
// dim 64 on a 32-lane warp. Each item starts at a new warp, so no warp mixes precisions.

#pragma once

#include <cstdint>

#include "base/bits.h"
#include "kernels/work_item.h"
#include "tables/row_format.h"

namespace hotrow::gpu {

inline constexpr uint32_t kBlockThreads = 256;
inline constexpr uint32_t kChunkBytes = 16;

// The most rows that one thread sums, which is as many as fp32 can sum within the documented error
// bound. A longer bag is divided among the threads of a block.
inline constexpr uint32_t kMaxShortBag = 128;

// The number of chunks of a long bag's rows that one block handles.
inline constexpr uint32_t kLongBagChunks = 32;

constexpr uint32_t ChunksOf(RowFormat format) {
  return static_cast<uint32_t>(CeilDiv(format.units() * UnitBytes(format.precision), kChunkBytes));
}

// Maps each warp of a launch to the item that it works on.
template <typename Item>
struct WarpMap {
  const Item* items = nullptr;
  const uint32_t* item_of_warp = nullptr;
  uint32_t warps = 0;
  uint32_t warp_width = 0;

  constexpr uint32_t blocks() const {
    return static_cast<uint32_t>(CeilDiv(warps, kBlockThreads / warp_width));
  }
};

struct alignas(16) Bag {
  uint32_t begin;  // The bag's first index in the item's `rows`.
  uint32_t length;
  uint32_t output_row;
  float factor;  // The sum is multiplied by this.
};

// A WorkItem in the form that the pooling kernel reads.
struct alignas(16) PoolItem {
  uintptr_t table;  // Row r is at `table + r * row_stride`.
  const int64_t* rows;
  const float* weights;  // Null if the item is not weighted.
  const Bag* bags;       // The short bags. Null for a gather, where every row is a bag.
  uintptr_t output;
  uint32_t output_stride;
  uint32_t row_stride;
  uint32_t bag_count;
  uint32_t first_warp;
  uint32_t dim;
  Precision precision;
  OutputType output_type;
  int8_t exponent;  // The table's RowFormat::exponent.
};

// The part of a long bag that one block sums.
struct alignas(16) LongBag {
  Bag bag;
  uint32_t item;
  uint32_t first_chunk;
};

// The first blocks take the long bags, which take longest, and the remaining blocks take the short
// bags.
struct PoolLaunch {
  WarpMap<PoolItem> map;
  const LongBag* long_bags = nullptr;
  uint32_t long_bag_count = 0;

  constexpr uint32_t blocks() const { return long_bag_count + map.blocks(); }
};

// A ColumnCopy in the form that the permute kernel reads. Each thread copies one word.
struct alignas(16) PermuteItem {
  uintptr_t from;
  uintptr_t to;
  uint32_t from_stride;
  uint32_t to_stride;
  uint32_t rows;
  uint32_t row_words;
  uint32_t word_bytes;  // 16, 4 or 2.
  uint32_t first_warp;
};

using PermuteLaunch = WarpMap<PermuteItem>;

}  // namespace hotrow::gpu
