// What the host tells the GPU kernels. Every pointer and address here is one that the GPU can use.
//
// A thread works on one *chunk*, 16 bytes, of the rows of one bag. An item's (bag, chunk) pairs are
// numbered and dealt to consecutive threads, so a warp holds as many bags as fit: sixteen for int4
// at dim 64 on a 32-lane warp. Each item starts at a new warp, so no warp mixes precisions.

#pragma once

#include <cstdint>

#include "base/bits.h"
#include "kernels/work_item.h"
#include "tables/row_format.h"

namespace hotrow::gpu {

inline constexpr uint32_t kBlockThreads = 256;
inline constexpr uint32_t kChunkBytes = 16;

// The most rows that one thread adds up, which is as many as fp32 can take within the promised
// error. A longer bag is shared by a block.
inline constexpr uint32_t kMaxShortBag = 128;

// The chunks of a long bag that one block covers.
inline constexpr uint32_t kLongBagChunks = 32;

constexpr uint32_t ChunksOf(RowFormat format) {
  return static_cast<uint32_t>(CeilDiv(format.units() * UnitBytes(format.precision), kChunkBytes));
}

// Which item each warp works on.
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
  uint32_t begin;  // In the item's rows.
  uint32_t length;
  uint32_t output_row;
  float factor;  // Multiplies the sum.
};

struct alignas(16) PoolItem {
  uintptr_t table;  // Row r is at `table + r * row_stride`.
  const int64_t* rows;
  const float* weights;  // Or null.
  const Bag* bags;       // The short ones. Null for a gather, where every row is a bag.
  uintptr_t output;
  uint32_t output_stride;
  uint32_t row_stride;
  uint32_t bag_count;
  uint32_t first_warp;
  uint32_t dim;
  Precision precision;
  OutputType output_type;
  int8_t exponent;  // Of the table's RowFormat.
};

// The work of one block.
struct alignas(16) LongBag {
  Bag bag;
  uint32_t item;
  uint32_t first_chunk;
};

// Blocks take the long bags first, as those finish last, and then the warps' short ones.
struct PoolLaunch {
  WarpMap<PoolItem> map;
  const LongBag* long_bags = nullptr;
  uint32_t long_bag_count = 0;

  constexpr uint32_t blocks() const { return long_bag_count + map.blocks(); }
};

// A thread copies one word.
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
