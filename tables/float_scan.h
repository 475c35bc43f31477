// Passes over floats that every load makes, built for each instruction set.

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

// NaNs sort outside the infinities, so the values are all finite if both ends are.
FloatRange RangeOf(std::span<const float> values);

// The exponent bits of each float in a 32-bit word. A float is finite unless all of its are set.
enum class ExponentBits : uint32_t {
  kFp32 = 0x7F80'0000,
  kFp16 = 0x7C00'7C00,
  kBf16 = 0x7F80'7F80
};

// Zero if the word's floats are finite. Adding 1 to an exponent carries out only if they are not.
constexpr uint32_t NonFiniteBits(uint32_t word, ExponentBits type) {
  const auto exponents = static_cast<uint32_t>(type);
  const uint32_t ones = exponents & ~(exponents << 1);
  return ((word & exponents) + ones) & (exponents + ones);
}

// `floats` need no alignment.
bool AllFinite(std::span<const std::byte> floats, ExponentBits type);

}  // namespace hotrow
