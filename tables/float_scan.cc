// The loops are plain ones, which the compiler vectorises for each of Highway's targets.

#include "tables/float_scan.h"

#include <bit>

#include "base/bits.h"
#include "base/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tables/float_scan.cc"
#include "hwy/foreach_target.h"  // Includes this file again for each instruction set.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace hotrow::HWY_NAMESPACE {

// It compares floats as integers, which gives NaNs an order.
FloatRange ScanRange(std::span<const float> values) {
  const auto flip_negative = [](int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  int32_t min = INT32_MAX;
  int32_t max = INT32_MIN;
  for (const float value : values) {
    const int32_t key = flip_negative(std::bit_cast<int32_t>(value));
    min = std::min(min, key);
    max = std::max(max, key);
  }
  return {std::bit_cast<float>(flip_negative(min)), std::bit_cast<float>(flip_negative(max))};
}

bool ScanFinite(std::span<const std::byte> floats, ExponentBits type) {
  const size_t words = floats.size() / sizeof(uint32_t);
  uint32_t found = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i < words; ++i) {
    found |= NonFiniteBits(LoadUnaligned<uint32_t>(&floats[i * sizeof(uint32_t)]), type);
  }
  if (floats.size() % sizeof(uint32_t) != 0) {
    found |= NonFiniteBits(LoadUnaligned<uint16_t>(&floats[words * sizeof(uint32_t)]), type);
  }
  return found == 0;
}

}  // namespace hotrow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hotrow {

HWY_EXPORT(ScanRange);
HWY_EXPORT(ScanFinite);

FloatRange RangeOf(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(ScanRange)(values);
}

bool AllFinite(std::span<const std::byte> floats, ExponentBits type) {
  return HWY_DYNAMIC_DISPATCH(ScanFinite)(floats, type);
}

}  // namespace hotrow
#endif
