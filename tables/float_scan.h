// Vectorised scans of floats, which run on every table as it loads. They are compiled for each
// instruction set, and are thread-safe.

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace hotrow {

struct FloatRange {
  float magnitude() const { return std::max(-min, max); }

  float min;
  float max;
};

// Returns the least and greatest values. NaNs sort outside the infinities, so all values are finite
// if both ends are.
FloatRange RangeOf(std::span<const float> values);

// Masks for the exponent bits of each float in a 32-bit word. A float is finite unless all of its
// exponent bits are set.
enum class ExponentBits : uint32_t {
  kFp32 = 0x7F80'0000,
  kFp16 = 0x7C00'7C00,
  kBf16 = 0x7F80'7F80
};

// Returns zero if the word's floats are all finite. Adding 1 to an exponent carries out of it only
// if the float is not finite.
constexpr uint32_t NonFiniteBits(uint32_t word, ExponentBits type) {
  const auto exponents = static_cast<uint32_t>(type);
  const uint32_t ones = exponents & ~(exponents << 1);
  return ((word & exponents) + ones) & (exponents + ones);
}

// Returns whether every float is finite. `floats` need not be aligned.
bool AllFinite(std::span<const std::byte> floats, ExponentBits type);

}  // namespace hotrow
