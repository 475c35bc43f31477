// GPU conversions from a 16-byte chunk of a stored row to fp32, and from fp32 to the output types.
// They keep no state. Every array index is a constant once the callers' loops are unrolled, which
// keeps the arrays in registers.

#pragma once

#include <bit>
#include <cstdint>

#include "kernels/gpu/common.cuh"
#include "tables/small_float.h"

namespace hotrow::gpu {

// A chunk holds kUnits neighbouring columns from each plane: value i is column i % kUnits of plane
// i / kUnits.
template <Precision kPrecision>
struct ChunkShape {
  static constexpr uint32_t kBits = BitsPerValue(kPrecision);
  static constexpr uint32_t kPlanes = Planes(kPrecision);
  static constexpr uint32_t kUnits = kChunkBytes / UnitBytes(kPrecision);
  static constexpr uint32_t kValues = kPlanes * kUnits;
  static constexpr bool kInteger = IsInteger(kPrecision);
};

// Converts one value of the chunk to fp32, without applying any scale or bias.
template <Precision kPrecision>
HOTROW_DEVICE float Decode(const Chunk& chunk, uint32_t value) {
  using Shape = ChunkShape<kPrecision>;
  const uint32_t bit =
      (value % Shape::kUnits * Shape::kPlanes + value / Shape::kUnits) * Shape::kBits;
  const uint32_t word = chunk.words[bit / 32];
  if constexpr (kPrecision == Precision::kFp32) {
    return std::bit_cast<float>(word);
  } else if constexpr (kPrecision == Precision::kFp16) {
    return WidenHalf(static_cast<uint16_t>(word >> bit % 32));
  } else if constexpr (kPrecision == Precision::kBf16) {
    return BfloatToFloat(static_cast<uint16_t>(word >> bit % 32));
  } else if constexpr (kPrecision == Precision::kFp8) {
    // FP8 is decoded as an fp16 whose top exponent bit is zero, which makes it 256 times too small.
    const uint32_t code = word >> bit % 32;
    return 256 * WidenHalf(static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7));
  } else {
    // Converting an integer is slow on NVIDIA's GPUs. Instead the code stays where it is, in the
    // mantissa of a float whose exponent makes its lowest bit worth 1.
    const uint32_t shift = bit % 16;
    const uint32_t anchor = (127 + 23 - shift) << 23;
    const uint32_t code = word >> (bit & 16) & ((1U << Shape::kBits) - 1) << shift;
    return std::bit_cast<float>(anchor | code) - std::bit_cast<float>(anchor);
  }
}

HOTROW_DEVICE uint16_t Narrow(float value, OutputType type) {
  return type == OutputType::kFloat16 ? NarrowToHalf(value) : FloatToBfloat(value);
}

HOTROW_DEVICE void StoreOne(uintptr_t address, OutputType type, float value) {
  if (type == OutputType::kFloat32) {
    Store(At<float>(address), value);
  } else {
    Store(At<uint16_t>(address), Narrow(value, type));
  }
}

// Stores the first `count` of four values. It uses one store if all four are wanted and the address
// is aligned.
HOTROW_DEVICE void StoreFour(uintptr_t address, OutputType type, const float (&values)[4],
                             uint32_t count) {
  const auto size = static_cast<uint32_t>(SizeOf(type));
  if (count < 4 || (address & (4 * size - 1)) != 0) {
    HOTROW_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      if (i < count) StoreOne(address + uintptr_t{i} * size, type, values[i]);
    }
  } else if (type == OutputType::kFloat32) {
    Chunk chunk;
    HOTROW_UNROLL
    for (uint32_t i = 0; i < 4; ++i) chunk.words[i] = std::bit_cast<uint32_t>(values[i]);
    Store(At<Chunk>(address), chunk);
  } else {
    uint64_t word = 0;
    HOTROW_UNROLL
    for (uint32_t i = 0; i < 4; ++i) word |= uint64_t{Narrow(values[i], type)} << 16 * i;
    Store(At<uint64_t>(address), word);
  }
}

}  // namespace hotrow::gpu
