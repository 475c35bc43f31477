// Scalar conversions between fp32 and the narrower floats. Narrowing rounds to nearest, with ties
// to even, and keeps subnormals. The functions are pure, and so thread-safe.

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace hotrow {
namespace small_float_internal {

inline constexpr uint32_t kSign = 0x8000'0000;
inline constexpr uint32_t kInfinity = 0x7F80'0000;

// Converts unsigned values to and from a format with these mantissa bits and this exponent bias.
template <uint32_t kMantissaBits, uint32_t kBias>
struct Format {
  static constexpr uint32_t kDropped = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1U << 23);

  // `bits` is an fp32 magnitude in the format's range.
  static constexpr uint32_t Narrow(uint32_t bits) {
    // The last place of this fp32 number is the format's smallest step, so adding it rounds.
    constexpr uint32_t kAnchor = kSmallestNormal + (kDropped << 23);
    const float anchored = std::bit_cast<float>(bits) + std::bit_cast<float>(kAnchor);
    const uint32_t subnormal = std::bit_cast<uint32_t>(anchored) - kAnchor;
    const uint32_t to_even = (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
    const uint32_t normal = (bits - kRebias + to_even) >> kDropped;
    // With `?:` the compiler would branch around the addition, and then not vectorise.
    const uint32_t if_subnormal = -static_cast<uint32_t>(bits < kSmallestNormal);
    return (subnormal & if_subnormal) | (normal & ~if_subnormal);
  }

  static constexpr uint32_t Widen(uint32_t code) {
    const float subnormal = std::bit_cast<float>((code << kDropped) + kSmallestNormal) -
                            std::bit_cast<float>(kSmallestNormal);
    return code < (1U << kMantissaBits) ? std::bit_cast<uint32_t>(subnormal)
                                        : (code << kDropped) + kRebias;
  }
};

using Half = Format<10, 15>;
using Fp8 = Format<3, 7>;

}  // namespace small_float_internal

// IEEE binary16. Magnitudes from 65520 up become infinite.
constexpr uint16_t FloatToHalf(float value) {
  using namespace small_float_internal;  // NOLINT(google-build-using-namespace)
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & ~kSign;
  const uint32_t code = Half::Narrow(std::min(magnitude, std::bit_cast<uint32_t>(65536.0F)));
  return static_cast<uint16_t>((bits & kSign) >> 16 | code | (magnitude > kInfinity ? 0x200 : 0));
}

constexpr float HalfToFloat(uint16_t half) {
  using namespace small_float_internal;  // NOLINT(google-build-using-namespace)
  const uint32_t code = half & 0x7FFFU;
  const uint32_t magnitude = code >= 0x7C00 ? kInfinity | code << 13 : Half::Widen(code);
  return std::bit_cast<float>((half & 0x8000U) << 16 | magnitude);
}

constexpr uint16_t FloatToBfloat(float value) {
  using namespace small_float_internal;  // NOLINT(google-build-using-namespace)
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return static_cast<uint16_t>(((bits & ~kSign) > kInfinity ? bits | 0x40'0000 : rounded) >> 16);
}

constexpr float BfloatToFloat(uint16_t bfloat) {
  return std::bit_cast<float>(uint32_t{bfloat} << 16);
}

inline constexpr float kLargestHalf = 65504;
inline constexpr float kLargestFp8 = 240;  // The largest value that FloatToFp8() gives.

// FBGEMM's default FP8: 4 exponent bits, 3 mantissa bits, bias 7, and no infinity or NaN.
// Narrowing saturates.
constexpr uint8_t FloatToFp8(float value) {
  using namespace small_float_internal;  // NOLINT(google-build-using-namespace)
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t code = Fp8::Narrow(std::min(bits & ~kSign, std::bit_cast<uint32_t>(kLargestFp8)));
  return static_cast<uint8_t>((bits & kSign) >> 24 | code);
}

constexpr float Fp8ToFloat(uint8_t fp8) {
  using namespace small_float_internal;  // NOLINT(google-build-using-namespace)
  return std::bit_cast<float>((fp8 & 0x80U) << 24 | Fp8::Widen(fp8 & 0x7FU));
}

}  // namespace hotrow
