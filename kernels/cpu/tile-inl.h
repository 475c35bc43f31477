// Sums rows in registers, one tile of columns at a time. Most rows fit in one tile. Highway
// compiles this header once for each instruction set. Thread-safe.
//
// Most of the time is spent waiting for memory, so adding a row also prefetches two later ones: a
// distant one into L2, which can have many loads and page walks under way, and a near one from
// there into L1.

#if defined(HOTROW_KERNELS_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HOTROW_KERNELS_CPU_TILE_INL_H_
#undef HOTROW_KERNELS_CPU_TILE_INL_H_
#else
#define HOTROW_KERNELS_CPU_TILE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/bits.h"
#include "hwy/highway.h"
#include "kernels/cpu/convert-inl.h"
#include "kernels/cpu/row_stream-inl.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::cpu::HWY_NAMESPACE {

static_assert(kLanes * sizeof(float) <= kRowOverread);

inline constexpr size_t kFarLines = 96;
inline constexpr size_t kNearRows = 4;
static_assert(kFarLines <= RowStream::kLookahead);

template <int kLocality>
HWY_INLINE void Prefetch(uintptr_t first, size_t size) {
  HWY_UNROLL(16)
  for (size_t i = 0; i < size; i += kCacheLine) __builtin_prefetch(At(first + i), 0, kLocality);
  // Rows in RAM start at multiples of 16, so a tail of up to 16 bytes, such as a scale and bias,
  // never reaches another cache line.
  if ((size - 1) % kCacheLine >= 16) __builtin_prefetch(At(first + size - 1), 0, kLocality);
}

// Rows to be summed in fp32, and then multiplied by `factor`.
struct Block {
  const uintptr_t* rows;  // From a RowStream.
  const float* weights;   // Null if there are none.
  size_t count;
  float factor;
};

struct OutputRow {
  std::byte* data;
  OutputType type;
};

// A tile is kLoads vectors of units. If kWholeRow, a row is exactly one tile, as it is at the usual
// dims, and its layout is known at compile time.
template <Precision kPrecision, size_t kLoads, bool kWholeRow>
class TileSummer {
 public:
  static constexpr size_t kPlanes = Planes(kPrecision);
  static constexpr size_t kTileUnits = kLoads * kLanes;

  // `no_row` is the address that stands for padding.
  HWY_INLINE TileSummer(uint32_t dim, uintptr_t no_row)
      : no_row_(no_row),
        format_{kPrecision, kWholeRow ? uint32_t{kTileUnits * kPlanes} : dim},
        units_(format_.units()),
        last_tile_(units_ - std::min(units_, kTileUnits)),
        scale_bias_offset_(format_.scale_bias_offset()) {}

  // Whether Sum() can write this type, and writes nothing past the row's end. If not, it must be
  // given a buffer of floats with room for one more vector.
  bool CanWrite(OutputType type) const {
    return units_ >= kLanes && units_ * kPlanes == format_.dim &&
           (type == OutputType::kFloat32 || (kNativeHalf && type == OutputType::kFloat16));
  }

  HWY_INLINE void Sum(const Block& block, OutputRow out) const {
    // The last tile is moved back to end with the row. Columns that it shares with the one before
    // get the same values twice.
    for (size_t unit = 0;; unit = std::min(unit + kTileUnits, last_tile_)) {
      SumTile(block, unit, out);
      if (HWY_LIKELY(unit == last_tile_)) break;
    }
  }

 private:
  static constexpr size_t kUnitBytes = UnitBytes(kPrecision);
  static constexpr bool kInteger = IsInteger(kPrecision);
  static constexpr size_t kTileBytes = kTileUnits * kUnitBytes + (kInteger ? sizeof(ScaleBias) : 0);
  static constexpr size_t kFarRows = kFarLines / CeilDiv(kTileBytes, kCacheLine);

  HWY_INLINE void SumTile(const Block& block, size_t first_unit, OutputRow out) const {
    const FloatTag d;
    const size_t offset = first_unit * kUnitBytes;
    Floats sums[kPlanes * kLoads];
    HWY_UNROLL(16)
    for (Floats& sum : sums) sum = hn::Zero(d);
    float bias = 0;  // The bias is the same for every column, so it is summed separately.

    for (size_t i = 0; i < block.count; ++i) {
      const uintptr_t far = block.rows[i + kFarRows];
      Prefetch<kIntoL2>(far + offset, kTileBytes);
      if (kInteger && last_tile_ > 0) Prefetch<kIntoL2>(far + scale_bias_offset_, 1);
      Prefetch<kIntoL1>(block.rows[i + kNearRows] + offset, kTileBytes);

      if (HWY_UNLIKELY(block.rows[i] == no_row_)) continue;
      const std::byte* row = At(block.rows[i]);
      float weight = block.weights == nullptr ? 1 : block.weights[i];
      if constexpr (kInteger) {
        const Affine affine = LoadScaleBias(row + scale_bias_offset_);
        bias += weight * affine.bias;
        weight *= affine.scale;
      } else if constexpr (kPrecision == Precision::kFp8) {
        weight *= kFp8Scale;
      }
      const Floats scale = hn::Set(d, weight);
      const std::byte* tile = Readable(row + offset);
      HWY_UNROLL(16)
      for (size_t load = 0; load < kLoads; ++load) {
        HWY_UNROLL(4)
        for (size_t plane = 0; plane < kPlanes; ++plane) {
          Floats& sum = sums[plane * kLoads + load];
          sum =
              hn::MulAdd(Decode<kPrecision>(tile + load * kLanes * kUnitBytes, plane), scale, sum);
        }
      }
    }

    HWY_UNROLL(16)
    for (Floats& sum : sums)
      sum = hn::Mul(kInteger ? hn::Add(sum, hn::Set(d, bias)) : sum, hn::Set(d, block.factor));
    Store(sums, first_unit, out);
  }

  // The planes are stored in order. If a plane is narrower than a vector, the next plane overwrites
  // the extra lanes.
  HWY_INLINE void Store(const Floats* sums, size_t first_unit, OutputRow out) const {
    if (kNativeHalf && out.type == OutputType::kFloat16) {
      HWY_UNROLL(16)
      for (size_t i = 0; i < kPlanes * kLoads; ++i)
        StoreHalves(sums[i], out.data + ColumnOf(i, first_unit) * sizeof(uint16_t));
    } else {
      HWY_UNROLL(16)
      for (size_t i = 0; i < kPlanes * kLoads; ++i)
        hn::StoreU(sums[i], FloatTag(),
                   reinterpret_cast<float*>(out.data) + ColumnOf(i, first_unit));
    }
  }

  HWY_INLINE size_t ColumnOf(size_t sum, size_t first_unit) const {
    return sum / kLoads * units_ + first_unit + sum % kLoads * kLanes;
  }

  // A row that is narrower than a vector is loaded with its neighbour, which a cache may be
  // writing. Those lanes are thrown away, but ThreadSanitizer cannot know that, so for it the row
  // is copied. (Highway's own HWY_IS_TSAN is always 0 under GCC 12.)
  HWY_INLINE const std::byte* Readable(const std::byte* row) const {
#ifdef __SANITIZE_THREAD__
    thread_local std::byte copy[kRowOverread];
    if (units_ < kLanes)
      return static_cast<const std::byte*>(std::memcpy(copy, row, units_ * kUnitBytes));
#endif
    return row;
  }

  const uintptr_t no_row_;
  const RowFormat format_;
  const size_t units_;
  const size_t last_tile_;  // Its first unit.
  const size_t scale_bias_offset_;
};

}  // namespace hotrow::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
