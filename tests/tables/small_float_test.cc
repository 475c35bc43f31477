#include "tables/small_float.h"

#include <cmath>

#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

// For every pair of neighbouring codes up to `last`, and both signs: each decodes to its value and
// encodes back, the midpoint goes to the even one, and anything nearer goes to the nearer.
template <typename Code>
void ExpectNearestEven(Code (*narrow)(float), float (*widen)(Code), Code last) {
  constexpr auto kSign = static_cast<Code>(1U << (8 * sizeof(Code) - 1));
  for (Code code = 0; code < last; ++code) {
    const float low = widen(code);
    const float middle = low + (widen(static_cast<Code>(code + 1)) - low) / 2;
    ASSERT_EQ(narrow(low), code);
    ASSERT_EQ(narrow(-low), code | kSign);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(narrow(middle), code + code % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), code + 1);
  }
}

TEST(SmallFloat, EveryHalfWidensExactly) {
  for (uint32_t code = 0; code <= 0xFFFF; ++code) {
    const double wanted = ReferenceHalf(static_cast<uint16_t>(code));
    const float actual = HalfToFloat(static_cast<uint16_t>(code));
    ASSERT_TRUE(std::isnan(wanted) ? std::isnan(actual) : actual == wanted) << code;
  }
}

TEST(SmallFloat, EveryFp8WidensExactly) {
  for (uint32_t code = 0; code <= 0xFF; ++code) {
    ASSERT_EQ(Fp8ToFloat(static_cast<uint8_t>(code)), ReferenceFp8(static_cast<uint8_t>(code)));
  }
  EXPECT_EQ(Fp8ToFloat(0x7F), 480);
  EXPECT_EQ(Fp8ToFloat(0x01), 0x1p-9);
}

TEST(SmallFloat, NarrowingRoundsToNearestEven) {
  ExpectNearestEven<uint16_t>(FloatToHalf, HalfToFloat, 0x7BFF);
  ExpectNearestEven<uint16_t>(FloatToBfloat, BfloatToFloat, 0x7F7F);
  ExpectNearestEven<uint8_t>(FloatToFp8, Fp8ToFloat, 0x77);
}

TEST(SmallFloat, OutOfRangeOverflowsOrSaturates) {
  EXPECT_EQ(FloatToHalf(65519.99F), 0x7BFF);
  EXPECT_EQ(FloatToHalf(65520), 0x7C00);
  EXPECT_EQ(FloatToHalf(-1e30F), 0xFC00);
  EXPECT_TRUE(std::isnan(HalfToFloat(FloatToHalf(NAN))));
  EXPECT_EQ(FloatToBfloat(3.4e38F), 0x7F80);
  EXPECT_TRUE(std::isnan(BfloatToFloat(FloatToBfloat(std::bit_cast<float>(0x7F80'0001)))));
  EXPECT_EQ(Fp8ToFloat(FloatToFp8(-1e9F)), -240);
}

}  // namespace
}  // namespace hotrow::test
