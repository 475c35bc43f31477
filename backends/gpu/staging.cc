#include "backends/gpu/staging.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <numeric>
#include <utility>

#include "base/bits.h"
#include "cache/runs.h"

namespace hotrow::gpu {
namespace {

template <typename T>
size_t PaddedSizeOf(size_t count) {
  return RoundUp(count * sizeof(T), kChunkBytes);
}

uint32_t Narrow(size_t value) { return static_cast<uint32_t>(value); }

uintptr_t AddressOf(const OutputColumns& columns, uintptr_t output) {
  return (columns.buffer != nullptr ? std::bit_cast<uintptr_t>(columns.buffer) : output) +
         columns.offset;
}

// An array in the staging buffer, with its address on the host and its address after the upload.
template <typename T>
struct Array {
  T* host = nullptr;
  T* device = nullptr;
};

class Arena {
 public:
  Arena(std::byte* host, uintptr_t device) : host_(host), device_(device) {}

  size_t used() const { return used_; }

  template <typename T>
  Array<T> Take(size_t count) {
    const size_t offset = std::exchange(used_, used_ + PaddedSizeOf<T>(count));
    return {reinterpret_cast<T*>(host_ + offset), std::bit_cast<T*>(device_ + offset)};
  }

  // Copies the values, and returns their GPU address, or null if there are none.
  template <typename T>
  const T* Copy(std::span<const T> values) {
    const Array<T> array = Take<T>(values.size());
    std::ranges::copy(values, array.host);
    return values.empty() ? nullptr : array.device;
  }

 private:
  std::byte* const host_;
  const uintptr_t device_;
  size_t used_ = 0;
};

// Fills in a WarpMap, item by item.
template <typename Item>
class WarpMapBuilder {
 public:
  WarpMapBuilder(Arena& arena, size_t items, size_t max_warps, uint32_t warp_width)
      : items_(arena.Take<Item>(items)),
        owners_(arena.Take<uint32_t>(max_warps)),
        width_(warp_width) {}

  void Add(Item item, size_t threads) {
    const uint32_t warps = Narrow(CeilDiv(threads, width_));
    item.first_warp = warps_;
    std::fill_n(owners_.host + warps_, warps, count_);
    items_.host[count_++] = item;
    warps_ += warps;
  }

  WarpMap<Item> map() const { return {items_.device, owners_.device, warps_, width_}; }

 private:
  const Array<Item> items_;
  const Array<uint32_t> owners_;
  const uint32_t width_;
  uint32_t count_ = 0;
  uint32_t warps_ = 0;
};

// Returns the widest word size that divides the copy's offsets, strides and row length.
uint32_t WordBytes(const ColumnCopy& copy) {
  const size_t all =
      copy.from.offset | copy.from.stride | copy.to.offset | copy.to.stride | copy.row_bytes;
  if (all % 16 == 0) return 16;
  return all % 4 == 0 ? 4 : 2;
}

// Upper bounds on the lengths of the arrays that all of a batch's items share.
struct Sizes {
  explicit Sizes(const Staging& staging) {
    for (const WorkItem& item : staging.items) {
      const size_t chunks = ChunksOf(staging.tables[item.table].format);
      pool_warps += CeilDiv(item.output_rows() * chunks, staging.warp_width);
      long_bags += std::min(item.lengths.size(), item.rows.size() / (kMaxShortBag + 1)) *
                   CeilDiv(chunks, kLongBagChunks);
    }
    for (const ColumnCopy& copy : staging.copies) {
      permute_warps += CeilDiv(copy.rows * copy.row_bytes / WordBytes(copy), staging.warp_width);
    }
    if (staging.cache_storage == nullptr) return;
    cache::ForEachRun(*staging.cache_storage, staging.items, [&](const cache::Run& run) {
      ++cache_runs;
      cache_blocks += CeilDiv(run.rows, kBlockThreads);
    });
  }

  size_t pool_warps = 0;
  size_t long_bags = 0;
  size_t permute_warps = 0;
  size_t cache_runs = 0;
  size_t cache_blocks = 0;
};

// Writes an item's short bags to `out`, longest first, and returns how many there are. A warp takes
// as long as its longest bag, so bags of similar length must be adjacent, or lanes would be idle.
uint32_t SortBags(const WorkItem& item, Bag* out, const auto& on_long_bag) {
  std::array<uint32_t, kMaxShortBag + 1> next{};  // For each length, the index of its next bag.
  for (const uint32_t length : item.lengths) {
    if (length <= kMaxShortBag) ++next[length];
  }
  std::exclusive_scan(next.rbegin(), next.rend(), next.rbegin(), 0U);

  uint32_t begin = 0;
  for (uint32_t row = 0; row < item.lengths.size(); ++row) {
    const Bag bag{begin, item.lengths[row], row, item.factor(row)};
    begin += bag.length;
    if (bag.length <= kMaxShortBag) {
      out[next[bag.length]++] = bag;
    } else {
      on_long_bag(bag);
    }
  }
  return next[0];
}

size_t RowsOf(std::span<const WorkItem> items) {
  size_t rows = 0;
  for (const WorkItem& item : items) rows += item.rows.size();
  return rows;
}

// Concatenates the `rows` of all the items.
Array<int64_t> StageRows(std::span<const WorkItem> items, Arena& arena) {
  const Array<int64_t> rows = arena.Take<int64_t>(RowsOf(items));
  int64_t* next = rows.host;
  for (const WorkItem& item : items) next = std::ranges::copy(item.rows, next).out;
  return rows;
}

CacheLaunch StageCache(const Staging& staging, const Sizes& sizes, Arena& arena, int64_t* rows,
                       uintptr_t output) {
  WarpMapBuilder<CacheItem> builder(arena, sizes.cache_runs, sizes.cache_blocks, kBlockThreads);
  if (staging.cache_storage != nullptr) {
    cache::ForEachRun(*staging.cache_storage, staging.items, [&](const cache::Run& run) {
      builder.Add({.cache = staging.cache_storage->ViewOf(run.table, run.rows),
                   .host_rows = staging.tables[run.table].base,
                   .entries = rows + run.first_row,
                   .count = Narrow(run.rows),
                   .table = run.table},
                  run.rows);
    });
  }
  return {.map = builder.map(),
          .counts = std::bit_cast<cache::Counts*>(output + staging.CountsRange().offset),
          .warp_width = staging.warp_width};
}

PoolLaunch StagePool(const Staging& staging, const Sizes& sizes, Arena& arena, const int64_t* rows,
                     uintptr_t output) {
  WarpMapBuilder<PoolItem> builder(arena, staging.items.size(), sizes.pool_warps,
                                   staging.warp_width);
  const Array<LongBag> long_bags = arena.Take<LongBag>(sizes.long_bags);
  uint32_t long_bag_count = 0;
  for (uint32_t i = 0; i < staging.items.size(); ++i) {
    const WorkItem& item = staging.items[i];
    TableView table = staging.tables[item.table];
    if (staging.cache_storage != nullptr && staging.cache_storage->Holds(item.table))
      table = ByAddress(table.format);
    const uint32_t chunks = ChunksOf(table.format);
    PoolItem staged{.table = table.base,
                    .rows = std::exchange(rows, rows + item.rows.size()),
                    .weights = arena.Copy(item.weights),
                    .output = AddressOf(item.output, output),
                    .output_stride = Narrow(item.output.stride),
                    .row_stride = Narrow(table.stride),
                    .bag_count = Narrow(item.rows.size()),
                    .dim = table.format.dim,
                    .precision = table.format.precision,
                    .output_type = item.output_type,
                    .exponent = static_cast<int8_t>(table.format.exponent)};
    if (item.operation == Operation::kSum) {
      const Array<Bag> bags = arena.Take<Bag>(item.lengths.size());
      staged.bags = bags.device;
      staged.bag_count = SortBags(item, bags.host, [&](const Bag& bag) {
        for (uint32_t chunk = 0; chunk < chunks; chunk += kLongBagChunks) {
          long_bags.host[long_bag_count++] = {bag, i, chunk};
        }
      });
    }
    builder.Add(staged, size_t{staged.bag_count} * chunks);
  }
  return {builder.map(), long_bags.device, long_bag_count};
}

PermuteLaunch StagePermute(const Staging& staging, const Sizes& sizes, Arena& arena,
                           uintptr_t output) {
  WarpMapBuilder<PermuteItem> builder(arena, staging.copies.size(), sizes.permute_warps,
                                      staging.warp_width);
  for (const ColumnCopy& copy : staging.copies) {
    const uint32_t word_bytes = WordBytes(copy);
    builder.Add({.from = AddressOf(copy.from, output),
                 .to = AddressOf(copy.to, output),
                 .from_stride = Narrow(copy.from.stride),
                 .to_stride = Narrow(copy.to.stride),
                 .rows = Narrow(copy.rows),
                 .row_words = Narrow(copy.row_bytes / word_bytes),
                 .word_bytes = word_bytes},
                copy.rows * copy.row_bytes / word_bytes);
  }
  return builder.map();
}

}  // namespace

size_t Staging::Bytes() const {
  const Sizes sizes(*this);
  size_t bytes = PaddedSizeOf<PoolItem>(items.size()) + PaddedSizeOf<uint32_t>(sizes.pool_warps) +
                 PaddedSizeOf<LongBag>(sizes.long_bags) + PaddedSizeOf<PermuteItem>(copies.size()) +
                 PaddedSizeOf<uint32_t>(sizes.permute_warps) +
                 PaddedSizeOf<CacheItem>(sizes.cache_runs) +
                 PaddedSizeOf<uint32_t>(sizes.cache_blocks) + PaddedSizeOf<int64_t>(RowsOf(items));
  for (const WorkItem& item : items) {
    bytes += PaddedSizeOf<float>(item.weights.size()) + PaddedSizeOf<Bag>(item.lengths.size());
  }
  return bytes;
}

ByteRange Staging::CountsRange() const {
  const size_t blocks = cache_storage == nullptr ? 0 : Sizes(*this).cache_blocks;
  return {RoundUp(output_bytes, alignof(cache::Counts)), blocks * sizeof(cache::Counts)};
}

StagedBatch Staging::Write(std::byte* host, uintptr_t input, uintptr_t output) const {
  const Sizes sizes(*this);
  Arena arena(host, input);
  const Array<int64_t> rows = StageRows(items, arena);
  StagedBatch staged{StageCache(*this, sizes, arena, rows.device, output),
                     StagePool(*this, sizes, arena, rows.device, output),
                     StagePermute(*this, sizes, arena, output)};
  staged.bytes = arena.used();
  assert(staged.bytes == Bytes());
  return staged;
}

}  // namespace hotrow::gpu
