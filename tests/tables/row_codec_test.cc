#include "tables/row_codec.h"

#include <cmath>
#include <vector>

#include "tests/support/matchers.h"
#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using enum Precision;
using testing::ElementsAre;

absl::StatusOr<std::vector<uint8_t>> Encode(Precision precision, const std::vector<float>& values) {
  const RowFormat format{precision, static_cast<uint32_t>(values.size())};
  std::vector<uint8_t> row(format.stride(), 0xAA);
  HOTROW_RETURN_IF_ERROR(EncodeRow(format, values, reinterpret_cast<std::byte*>(row.data())));
  return row;
}

TEST(RowFormat, StridesArePaddedForWideLoads) {
  EXPECT_EQ((RowFormat{kFp32, 1}.stride()), 4);
  EXPECT_EQ((RowFormat{kFp16, 3}.stride()), 8);
  EXPECT_EQ((RowFormat{kFp32, 3}.stride()), 16);
  EXPECT_EQ((RowFormat{kInt8, 128}.stride()), 144);
  EXPECT_EQ((RowFormat{kInt4, 128}.stride()), 80);
  EXPECT_EQ((RowFormat{kInt2, 128}.stride()), 48);
}

TEST(RowCodec, IntegerRowsHavePlanesThenScaleAndBias) {
  EXPECT_THAT(Must(Encode(kInt4, {0, 1, 2, 15})), ElementsAre(0x20, 0xF1, 0, 0, 0, 0x3C, 0, 0));
  EXPECT_THAT(Must(Encode(kInt2, {1, 3, 5, 7, 7})),
              ElementsAre(0b00'11'10'00, 0b00'00'11'01, 0, 0, 0, 0x40, 0, 0x3C));
}

TEST(RowCodec, CodesRoundHalvesToEven) {
  EXPECT_THAT(Must(Encode(kInt8, {0, 0.5, 1.5, 255})), ElementsAre(0, 0, 2, 255, 0, 0x3C, 0, 0));
}

TEST(RowCodec, AConstantRowCanHaveANegativeScale) {
  const std::vector<uint8_t> row = Must(Encode(kInt4, {0.3F, 0.3F}));
  EXPECT_EQ(row[0], 0xFF);
  EXPECT_NEAR(ReferenceHalf(static_cast<uint16_t>(row[5] << 8 | row[4])), -3.278e-6, 1e-9);
  EXPECT_THAT(Must(Encode(kInt4, {2, 2})), ElementsAre(0, 0, 0, 0, 0, 0x3C, 0, 0x40));
}

TEST(RowCodec, EveryPrecisionComesBackWithinItsStep) {
  constexpr std::array kSteps = {0.0, 0x1p-11, 0x1p-8, 0x1p-4, 2.0 / 255, 2.0 / 15, 2.0 / 3};
  Random random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    const RowFormat format{random.Any<Precision>(), static_cast<uint32_t>(random.Between(1, 70))};
    std::vector<float> values(format.dim);
    for (float& value : values) value = random.Unit();
    const std::vector<uint8_t> row = Must(Encode(format.precision, values));
    std::vector<float> decoded(format.dim);
    DecodeRow(format, reinterpret_cast<const std::byte*>(row.data()), decoded);
    const Row reference = ReferenceDecode(format, reinterpret_cast<const std::byte*>(row.data()));
    const double bound = kSteps[static_cast<size_t>(format.precision)] / 2 +
                         (IsInteger(format.precision) ? 0x1p-10 : 0);
    for (size_t i = 0; i < format.dim; ++i) {
      ASSERT_EQ(decoded[i], static_cast<float>(reference[i])) << "trial " << trial;
      ASSERT_NEAR(decoded[i], values[i], bound) << "trial " << trial;
    }
  }
}

TEST(RowCodec, NanAndInfinityAreRefusedAtEveryPrecision) {
  for (const Precision precision : {kFp32, kFp16, kBf16, kFp8, kInt8, kInt4, kInt2}) {
    EXPECT_THAT(Encode(precision, {1, NAN, 3}).status(),
                IsError(Code::kInvalidArgument, "column 1 is NaN"));
    EXPECT_THAT(Encode(precision, {1, 2, -NAN}).status(), IsError(Code::kInvalidArgument, "NaN"));
    EXPECT_THAT(Encode(precision, {-INFINITY, 2}).status(),
                IsError(Code::kInvalidArgument, "column 0 is infinite"));
  }
}

TEST(RowCodec, OverflowIsRefused) {
  EXPECT_THAT(Encode(kFp16, {1, -70000}).status(),
              IsError(Code::kInvalidArgument, "overflow fp16"));
  EXPECT_THAT(Encode(kBf16, {3.4e38F}).status(), IsError(Code::kInvalidArgument, "overflow bf16"));
  EXPECT_THAT(Encode(kInt8, {-70000, 0}).status(),
              IsError(Code::kInvalidArgument, "overflow int", "bf16 would hold"));
  EXPECT_THAT(Encode(kInt2, {0, 200000}).status(),
              IsError(Code::kInvalidArgument, "overflow int", "bf16 would hold"));
  EXPECT_THAT(Encode(kFp8, {241}).status(), IsError(Code::kInvalidArgument, "overflow fp8"));
  EXPECT_TRUE(Encode(kInt8, {0, 200000}).ok());
}

}  // namespace
}  // namespace hotrow::test
