// The layout of a table's rows, which is the same in every kind of memory and for every kernel.
// This header has only constants, plain values and pure functions, so it is thread-safe.
//
// A row is a sequence of *units*. For the float precisions a unit is one value. For the integer
// precisions it is a byte that holds one code from each of 1, 2 or 4 *planes*, lowest bits first. A
// plane is a range of consecutive columns. So in an int4 row the low nibbles are the first half of
// the columns and the high nibbles are the second half, and a SIMD vector of any width decodes with
// a mask or a shift, without a shuffle. Integer rows end with an fp16 scale and bias: value = code
// * scale + bias.
//
//   int4, dim 6:   [c3 c0] [c4 c1] [c5 c2] [0] [scale] [bias]
//
// A table's values may be stored divided by a power of two, so that a narrow precision can hold
// them whatever their magnitude (calibration.h). Kernels multiply each result by it again.
//
// Rows are padded with zeros to a multiple of 16 bytes, a GPU's widest load; rows of up to 8 bytes
// are padded to a power of two.

#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/bits.h"

namespace hotrow {

enum class Precision : uint8_t { kFp32, kFp16, kBf16, kFp8, kInt8, kInt4, kInt2 };
constexpr auto NamesOf(Precision) {
  return std::array{"fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"};
}

constexpr size_t BitsPerValue(Precision precision) {
  return std::array<size_t, 7>{32, 16, 16, 8, 8, 4, 2}[static_cast<size_t>(precision)];
}
constexpr bool IsInteger(Precision precision) { return precision >= Precision::kInt8; }
constexpr size_t Planes(Precision precision) { return CeilDiv(8, BitsPerValue(precision)); }
constexpr size_t UnitBytes(Precision precision) { return CeilDiv(BitsPerValue(precision), 8); }

// This must change whenever the layout does.
inline constexpr int kRowFormatVersion = 1;

inline constexpr size_t kMaxDim = 8192;

// A kernel may read this far past a row's end, so that much must be readable after the last row.
inline constexpr size_t kRowOverread = 64;

// The bits of two fp16 numbers.
struct ScaleBias {
  uint16_t scale;
  uint16_t bias;
};

// The limit on the size of RowFormat::exponent. Within it, 2^exponent divided by any bag's length
// is a normal fp32 number, and no value overflows.
inline constexpr int kMaxExponent = 96;

constexpr float PowerOfTwo(int exponent) { return std::bit_cast<float>((127 + exponent) << 23); }

struct RowFormat {
  Precision precision = Precision::kFp32;
  uint32_t dim = 0;
  int exponent = 0;  // The true value is the stored value times 2^exponent.

  bool operator==(const RowFormat&) const = default;

  // Returns the number of units in a row, which is also the number of columns in a plane. The last
  // planes may reach past `dim`, and hold zero codes there.
  constexpr size_t units() const { return CeilDiv(dim, Planes(precision)); }

  // Returns where a row's scale and bias start. Only integer precisions have them.
  constexpr size_t scale_bias_offset() const { return RoundUp(units(), sizeof(ScaleBias)); }

  // Returns the bytes in a row, without its padding.
  constexpr size_t size() const {
    return IsInteger(precision) ? scale_bias_offset() + sizeof(ScaleBias)
                                : units() * UnitBytes(precision);
  }

  // Returns the bytes from the start of one row to the next.
  constexpr size_t stride() const {
    return size() <= 8 ? std::bit_ceil(size()) : RoundUp(size(), 16);
  }
};

}  // namespace hotrow
