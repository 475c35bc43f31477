// The table-batched embedding (TBE) lookup on a GPU. One launch pools a whole batch, whatever its
// tables are. launch.h explains how the work is assigned to threads.
//
// One thread sums a chunk of a short bag's rows in order, independently of other lanes. A long bag
// is split into runs of rows, one for each group of threads in a block, and the runs' sums are
// added in a fixed order in fp64. Neither order depends on the warp width or on the rest of the
// batch, so the results do not either.

#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/gpu/common.cuh"
#include "kernels/gpu/convert.cuh"

namespace hotrow::gpu {

// Sums one chunk of the rows of an item's table.
template <Precision kPrecision>
class ChunkPooler {
 public:
  using Shape = ChunkShape<kPrecision>;
  using Sums = float[Shape::kValues];

  HOTROW_DEVICE ChunkPooler(const PoolItem& item, uint32_t chunk) : item_(item), chunk_(chunk) {}

  static HOTROW_DEVICE uint32_t Units(const PoolItem& item) {
    return (item.dim + Shape::kPlanes - 1) / Shape::kPlanes;
  }
  static HOTROW_DEVICE uint32_t Chunks(const PoolItem& item) {
    return (Units(item) + Shape::kUnits - 1) / Shape::kUnits;
  }

  // Adds entries [begin, end) of the item's rows to `sums`.
  HOTROW_DEVICE void Add(uint32_t begin, uint32_t end, Sums& sums) const {
    for (uint32_t first = begin; first < end; first += kRowsInFlight) {
      // All of the loads are issued before any is waited for.
      int64_t rows[kRowsInFlight];
      HOTROW_UNROLL
      for (uint32_t i = 0; i < kRowsInFlight; ++i) {
        rows[i] = first + i < end ? Load(item_.rows + first + i) : kPadding;
      }
      Fetched fetched[kRowsInFlight] = {};
      HOTROW_UNROLL
      for (uint32_t i = 0; i < kRowsInFlight; ++i) {
        if (rows[i] != kPadding) fetched[i] = Fetch(rows[i], first + i);
      }
      HOTROW_UNROLL
      for (uint32_t i = 0; i < kRowsInFlight; ++i) {
        if (first + i < end) Accumulate(fetched[i], sums);
      }
    }
  }

  // Returns the factor that a bag's sum is multiplied by.
  HOTROW_DEVICE float FactorOf(const Bag& bag) const {
    return bag.factor * PowerOfTwo(item_.exponent);
  }

  // A value's output address, and how many columns of its plane remain from there, which may be 0.
  struct Destination {
    uintptr_t address;
    uint32_t columns_left;
  };

  HOTROW_DEVICE Destination DestinationOf(const Bag& bag, uint32_t value) const {
    const uint32_t plane_start = value / Shape::kUnits * Units(item_);
    const uint32_t plane_end = std::min(plane_start + Units(item_), item_.dim);
    const uint32_t column = plane_start + chunk_ * Shape::kUnits + value % Shape::kUnits;
    return {item_.output + uintptr_t{bag.output_row} * item_.output_stride +
                column * SizeOf(item_.output_type),
            column < plane_end ? plane_end - column : 0};
  }

 private:
  // The number of rows that are loaded together. It is smaller if the sums need more registers.
  static constexpr uint32_t kRowsInFlight =
      Shape::kValues <= 8 ? 8 : 128 / std::max(Shape::kValues, 32U);

  // What has been loaded for one row. It is all zeros for padding.
  struct Fetched {
    Chunk chunk;
    uint32_t byte_offset;  // The row's start in the chunk, if rows are narrower than chunks.
    uint32_t scale_bias;
    float weight;
  };

  HOTROW_DEVICE Fetched Fetch(int64_t row, uint32_t entry) const {
    const uintptr_t address = item_.table + static_cast<uintptr_t>(row) * item_.row_stride;
    Fetched fetched{};
    fetched.byte_offset = address % kChunkBytes;
    fetched.chunk = LoadRow(At<const Chunk>(address - fetched.byte_offset) + chunk_);
    if constexpr (Shape::kInteger) {
      fetched.scale_bias = Load(At<const uint32_t>(address) + (Units(item_) + 3) / 4);
    }
    fetched.weight = item_.weights == nullptr ? 1 : Load(item_.weights + entry);
    return fetched;
  }

  HOTROW_DEVICE void Accumulate(const Fetched& row, Sums& sums) const {
    Chunk chunk = row.chunk;
    if (row.byte_offset != 0) {  // A row this narrow lies within one half of its chunk.
      const uint32_t low = row.byte_offset < 8 ? chunk.words[0] : chunk.words[2];
      const uint32_t high = row.byte_offset < 8 ? chunk.words[1] : chunk.words[3];
      const uint64_t bytes = (uint64_t{high} << 32 | low) >> row.byte_offset % 8 * 8;
      chunk.words[0] = static_cast<uint32_t>(bytes);
      chunk.words[1] = static_cast<uint32_t>(bytes >> 32);
    }
    const float scale = WidenHalf(static_cast<uint16_t>(row.scale_bias));
    const float bias = WidenHalf(static_cast<uint16_t>(row.scale_bias >> 16));
    HOTROW_UNROLL
    for (uint32_t i = 0; i < Shape::kValues; ++i) {
      const float stored = Decode<kPrecision>(chunk, i);
      sums[i] = Fma(row.weight, Shape::kInteger ? Fma(stored, scale, bias) : stored, sums[i]);
    }
  }

  const PoolItem& item_;
  const uint32_t chunk_;
};

// Does the work of the item's `thread`-th thread.
template <Precision kPrecision>
HOTROW_DEVICE void PoolShortBag(const PoolItem& item, uint32_t thread) {
  using Pooler = ChunkPooler<kPrecision>;
  const uint32_t index = thread / Pooler::Chunks(item);
  if (index >= item.bag_count) return;
  const Bag bag = item.bags == nullptr ? Bag{index, 1, index, 1} : Load(item.bags + index);
  const Pooler pooler(item, thread % Pooler::Chunks(item));

  typename Pooler::Sums sums = {};
  pooler.Add(bag.begin, bag.begin + bag.length, sums);
  HOTROW_UNROLL
  for (uint32_t i = 0; i < Pooler::Shape::kValues; i += 4) {
    const auto [address, columns_left] = pooler.DestinationOf(bag, i);
    const float f = pooler.FactorOf(bag);
    StoreFour(address, item.output_type,
              {sums[i] * f, sums[i + 1] * f, sums[i + 2] * f, sums[i + 3] * f}, columns_left);
  }
}

// Threads exchange their sums a few values at a time, so that little shared memory is needed.
inline constexpr uint32_t kValuesPerStep = kBlockThreads / kLongBagChunks;
struct PartialSums {
  float values[kValuesPerStep][kBlockThreads];
};

static_assert(kMinSegmentRows > kMaxShortBag, "only a long bag can be written as fp64");

// The block is divided into groups, each with one thread for each chunk. In each round, every group
// sums a run of rows. Then, a few values at a time, group v adds up value v from all the groups.
template <Precision kPrecision>
HOTROW_DEVICE void PoolLongBag(const PoolItem& item, const LongBag& work) {
  using Pooler = ChunkPooler<kPrecision>;
  constexpr uint32_t kValues = Pooler::Shape::kValues;
  constexpr uint32_t kAtOnce = std::min(kValues, kValuesPerStep);
  const uint32_t group_size = std::min(Pooler::Chunks(item) - work.first_chunk, +kLongBagChunks);
  const uint32_t groups = kBlockThreads / group_size;
  const uint32_t group = ThreadIndex() / group_size;  // Leftover threads get no rows.
  const uint32_t member = ThreadIndex() % group_size;
  const Pooler pooler(item, work.first_chunk + member);
  PartialSums& partial_sums = BlockShared<PartialSums>();

  double totals[kValues / kAtOnce] = {};
  const uint32_t end = work.bag.begin + work.bag.length;
  for (uint32_t first = work.bag.begin; first < end; first += groups * kMaxShortBag) {
    const uint32_t run = std::min((end - first + groups - 1) / groups, +kMaxShortBag);
    const uint32_t begin = group < groups ? first + group * run : end;
    typename Pooler::Sums sums = {};
    pooler.Add(begin, std::min(begin + run, end), sums);

    HOTROW_UNROLL
    for (uint32_t step = 0; step < kValues / kAtOnce; ++step) {
      HOTROW_UNROLL
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        partial_sums.values[i][ThreadIndex()] = sums[step * kAtOnce + i];
      }
      SyncBlock();
      for (uint32_t other = 0; group < kAtOnce && other < groups; ++other) {
        totals[step] += partial_sums.values[group][other * group_size + member];
      }
      SyncBlock();
    }
  }

  HOTROW_UNROLL
  for (uint32_t step = 0; step < kValues / kAtOnce; ++step) {
    const auto [address, columns_left] = pooler.DestinationOf(work.bag, step * kAtOnce + group);
    if (group >= kAtOnce || columns_left == 0) continue;
    const double total = totals[step] * pooler.FactorOf(work.bag);
    if (item.output_type == OutputType::kFloat64) {
      Store(At<double>(address), total);
    } else {
      StoreOne(address, item.output_type, static_cast<float>(total));
    }
  }
}

// Calls `work.operator()<precision>()`.
template <Precision kFirst = Precision::kFp32, typename Work>
HOTROW_DEVICE void WithPrecision(Precision precision, Work work) {
  if constexpr (kFirst != Precision::kInt2) {
    constexpr auto kNext = static_cast<Precision>(static_cast<int>(kFirst) + 1);
    if (precision != kFirst) return WithPrecision<kNext>(precision, work);
  }
  work.template operator()<kFirst>();
}

HOTROW_DEVICE void Pool(const PoolLaunch& launch) {
  if (BlockIndex() < launch.long_bag_count) {
    const LongBag work = Load(launch.long_bags + BlockIndex());
    const PoolItem item = Load(launch.map.items + work.item);
    WithPrecision(item.precision,
                  [&]<Precision kPrecision> { PoolLongBag<kPrecision>(item, work); });
  } else {
    WithItem(launch.map, BlockIndex() - launch.long_bag_count,
             [](const PoolItem& item, uint32_t n) {
               WithPrecision(item.precision,
                             [&]<Precision kPrecision> { PoolShortBag<kPrecision>(item, n); });
             });
  }
}

}  // namespace hotrow::gpu
