// A bag is summed in registers, one tile of columns at a time, and most rows fit in one tile. Only
// the loop over a tile is a template, on the precision and the tile's width. Means, output types
// and long bags are handled at run time around that loop.
//
// Most of the time is spent waiting for memory. So adding a row also prefetches a later row of the
// same item, and the first rows of the next items are prefetched before they are reached.

#include "kernels/cpu/pool.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "base/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/pool.cc"
#include "hwy/foreach_target.h"  // Includes this file again for each instruction set.
#include "hwy/highway.h"
#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::cpu::HWY_NAMESPACE {
namespace {

// The number of vector accumulators in the widest tile.
constexpr size_t kMaxSums = 16;

// How far ahead to prefetch: enough to cover the latency of memory with the narrowest rows.
constexpr size_t kRowsAhead = 32;

// The size of a buffer for a row's sums, including the lanes that extend past its end.
constexpr size_t kScratchFloats = kMaxDim + kLanes;

static_assert(kLanes * sizeof(float) <= kRowOverread);

// The address is an integer, not a pointer, because kPadding is prefetched too, and its address may
// wrap around.
HWY_INLINE uintptr_t AddressOf(const TableView& table, int64_t row) {
  return table.base + static_cast<size_t>(row) * table.stride;
}

HWY_INLINE const std::byte* At(uintptr_t address) {
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

HWY_INLINE void Prefetch(uintptr_t first, size_t size) {
  HWY_UNROLL(16)
  for (size_t i = 0; i < size; i += kCacheLine) __builtin_prefetch(At(first + i));
  // Rows in RAM start at multiples of 16, so a tail of up to 16 bytes, such as a scale and bias,
  // never reaches another cache line.
  if ((size - 1) % kCacheLine >= 16) __builtin_prefetch(At(first + size - 1));
}

// The bytes of a row that its first tile reads.
size_t FirstTileBytes(RowFormat format) {
  return std::min(format.size(), kMaxSums * kLanes * UnitBytes(format.precision) + 4);
}

// Entries [begin, end) of an item's rows, to be summed and then multiplied by `factor`.
struct Block {
  size_t begin;
  size_t end;
  float factor;
};

// Sums an item's rows, in tiles of kLoads vectors of units.
template <Precision kPrecision, size_t kLoads>
class TileSummer {
 public:
  TileSummer(const TableView& table, const WorkItem& item)
      : table_(table),
        rows_(item.rows),
        weights_(item.weights),
        units_(CeilDiv(table.format.dim, kPlanes)),
        scale_bias_offset_(table.format.scale_bias_offset()) {}

  // Whether Sum() writes nothing past the row's `dim` floats.
  bool WritesExactly() const { return units_ >= kLanes && units_ * kPlanes == table_.format.dim; }

  HWY_INLINE void Sum(Block block, float* out) const {
    // The last tile is moved back to end with the row. Columns that it shares with the one before
    // get the same values twice.
    const size_t last = units_ - std::min(units_, kTileUnits);
    for (size_t unit = 0;; unit = std::min(unit + kTileUnits, last)) {
      SumTile(block, unit, out);
      if (unit == last) break;
    }
  }

 private:
  static constexpr size_t kPlanes = Planes(kPrecision);
  static constexpr size_t kUnitBytes = UnitBytes(kPrecision);
  static constexpr size_t kTileUnits = kLoads * kLanes;
  static constexpr bool kInteger = IsInteger(kPrecision);

  HWY_INLINE void SumTile(Block block, size_t first_unit, float* out) const {
    const FloatTag d;
    const size_t offset = first_unit * kUnitBytes;
    const TableView tile{table_.format, table_.base + offset, table_.stride};
    const size_t to_scale_bias = scale_bias_offset_ - offset;
    Floats sums[kPlanes * kLoads];
    HWY_UNROLL(16)
    for (Floats& sum : sums) sum = hn::Zero(d);
    float bias = 0;  // The bias is the same for every column, so it is summed separately.

    for (size_t i = block.begin; i < block.end; ++i) {
      PrefetchTile(AddressOf(tile, rows_[std::min(i + kRowsAhead, rows_.size() - 1)]),
                   to_scale_bias);
      if (HWY_UNLIKELY(rows_[i] == kPadding)) continue;
      const std::byte* row = At(AddressOf(tile, rows_[i]));
      float weight = weights_.empty() ? 1 : weights_[i];
      if constexpr (kInteger) {
        const Affine affine = LoadScaleBias(row + to_scale_bias);
        bias += weight * affine.bias;
        weight *= affine.scale;
      } else if constexpr (kPrecision == Precision::kFp8) {
        weight *= kFp8Scale;
      }
      const Floats scale = hn::Set(d, weight);
      HWY_UNROLL(16)
      for (size_t load = 0; load < kLoads; ++load) {
        const std::byte* units = Readable(row) + load * kLanes * kUnitBytes;
        HWY_UNROLL(4)
        for (size_t plane = 0; plane < kPlanes; ++plane) {
          Floats& sum = sums[plane * kLoads + load];
          sum = hn::MulAdd(Decode<kPrecision>(units, plane), scale, sum);
        }
      }
    }

    // The planes are stored in order. If a plane is narrower than a vector, the next plane
    // overwrites the extra lanes.
    HWY_UNROLL(16)
    for (size_t i = 0; i < kPlanes * kLoads; ++i) {
      const Floats sum = kInteger ? hn::Add(sums[i], hn::Set(d, bias)) : sums[i];
      const size_t column = i / kLoads * units_ + first_unit + i % kLoads * kLanes;
      hn::StoreU(hn::Mul(sum, hn::Set(d, block.factor)), d, out + column);
    }
  }

  // A row that is narrower than a vector is loaded with its neighbour, which a cache may be
  // writing. Those lanes are thrown away, but ThreadSanitizer cannot know that, so for it the row
  // is copied.
  HWY_INLINE const std::byte* Readable(const std::byte* row) const {
    if (!HWY_IS_TSAN || units_ >= kLanes) return row;
    thread_local std::byte copy[kRowOverread];
    return static_cast<const std::byte*>(std::memcpy(copy, row, units_ * kUnitBytes));
  }

  HWY_INLINE void PrefetchTile(uintptr_t tile, size_t to_scale_bias) const {
    Prefetch(tile, kTileUnits * kUnitBytes + (kInteger ? sizeof(ScaleBias) : 0));
    if (kInteger && units_ > kTileUnits) __builtin_prefetch(At(tile + to_scale_bias));
  }

  const TableView table_;
  const std::span<const int64_t> rows_;
  const std::span<const float> weights_;
  const size_t units_;
  const size_t scale_bias_offset_;
};

template <Precision kPrecision, size_t kLoads>
void PoolInTiles(const TableView& table, const WorkItem& item) {
  const TileSummer<kPrecision, kLoads> summer(table, item);
  const size_t dim = table.format.dim;
  const float table_scale = PowerOfTwo(table.format.exponent);
  const bool in_place = item.output_type == OutputType::kFloat32 && summer.WritesExactly();
  HWY_ALIGN float scratch[kScratchFloats];
  HWY_ALIGN double total[kMaxDim];

  size_t next = 0;
  for (size_t bag = 0; bag < item.output_rows(); ++bag) {
    std::byte* out = item.output.Row(bag);
    float* sums = in_place ? reinterpret_cast<float*>(out) : scratch;
    const float factor = item.factor(bag) * table_scale;
    const size_t end = next + item.length(bag);
    const bool is_long = end - next > kBlockRows;

    if (is_long) std::fill_n(total, dim, 0.0);
    do {
      const Block block{next, std::min(next + kBlockRows, end), factor};
      summer.Sum(block, sums);
      next = block.end;
      if (is_long) std::transform(sums, sums + dim, total, total, std::plus<double>());
    } while (next < end);
    if (item.output_type == OutputType::kFloat64) {
      std::memcpy(out, total, dim * sizeof(double));
      continue;
    }
    if (is_long) std::transform(total, total + dim, sums, [](double x) { return float(x); });

    if (!in_place) StoreRow({sums, dim}, item.output_type, out);
  }
}

// Picks the widest tile that the row fills.
template <Precision kPrecision, size_t kLoads = kMaxSums / Planes(kPrecision)>
void PoolAs(const TableView& table, const WorkItem& item) {
  if constexpr (kLoads > 1) {
    if (table.format.units() < kLoads * kLanes) {
      return PoolAs<kPrecision, kLoads / 2>(table, item);
    }
  }
  PoolInTiles<kPrecision, kLoads>(table, item);
}

// In the order of Precision.
constexpr std::array kPoolAs = {PoolAs<Precision::kFp32>, PoolAs<Precision::kFp16>,
                                PoolAs<Precision::kBf16>, PoolAs<Precision::kFp8>,
                                PoolAs<Precision::kInt8>, PoolAs<Precision::kInt4>,
                                PoolAs<Precision::kInt2>};

// Prefetches the first rows of each item, which the item's own loop would prefetch too late.
class HeadPrefetcher {
 public:
  HeadPrefetcher(std::span<const TableView> tables, std::span<const WorkItem> items)
      : tables_(tables), upcoming_(items) {}

  // Call this before pooling each item, in order. If the items are tiny, it prefetches several.
  void AdvanceTo(const WorkItem& item) {
    const size_t own = HeadOf(item).size();
    for (; !upcoming_.empty() && lead_ < own + kRowsAhead / 2; upcoming_ = upcoming_.subspan(1)) {
      const TableView& table = tables_[upcoming_[0].table];
      if (&table != std::exchange(table_, &table)) bytes_ = FirstTileBytes(table.format);
      for (const int64_t row : HeadOf(upcoming_[0])) Prefetch(AddressOf(table, row), bytes_);
      lead_ += HeadOf(upcoming_[0]).size();
    }
    lead_ -= own;
  }

 private:
  static std::span<const int64_t> HeadOf(const WorkItem& item) {
    return item.rows.first(std::min(item.rows.size(), kRowsAhead));
  }

  const std::span<const TableView> tables_;
  std::span<const WorkItem> upcoming_;
  size_t lead_ = 0;  // The number of rows prefetched for items that have not been reached.
  const TableView* table_ = nullptr;
  size_t bytes_ = 0;  // How much of each row of `table_` to prefetch.
};

}  // namespace

void PoolItems(std::span<const TableView> tables, std::span<const WorkItem> items) {
  HeadPrefetcher prefetcher(tables, items);
  for (const WorkItem& item : items) {
    prefetcher.AdvanceTo(item);
    const TableView& table = tables[item.table];
    kPoolAs[static_cast<size_t>(table.format.precision)](table, item);
  }
}

const char* TargetName() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace hotrow::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow::cpu {

HWY_EXPORT(PoolItems);
HWY_EXPORT(TargetName);

void Pool(std::span<const TableView> tables, std::span<const WorkItem> items) {
  HWY_DYNAMIC_DISPATCH(PoolItems)(tables, items);
}

std::string_view InstructionSet() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace hotrow::cpu
#endif
