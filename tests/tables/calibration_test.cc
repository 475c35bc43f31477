#include "tables/calibration.h"

#include <array>
#include <cmath>
#include <tuple>

#include "base/enum_names.h"
#include "tables/row_codec.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

using enum Precision;

constexpr size_t kDim = 16;

std::vector<float> Uniform(size_t rows, float magnitude) {
  Random random(1);
  std::vector<float> values(rows * kDim);
  for (float& value : values) value = magnitude * random.Unit();
  return values;
}

absl::StatusOr<TableSource> Convert(const std::vector<float>& values, Precision precision) {
  return Calibrate(SourceOf(Matrix("t", kDim, values), precision), {.threads = 2});
}

// The root mean square of the errors, over that of the values.
double RelativeError(std::span<const float> values, std::span<const Row> rows) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    errors += std::pow(rows[i / kDim][i % kDim] - values[i], 2);
    squares += std::pow(double{values[i]}, 2);
  }
  return std::sqrt(errors / squares);
}

TEST(Calibration, ATableConvertsAboutAsWellAtAnyMagnitudeAsAtOne) {
  for (const Precision precision : {kFp16, kBf16, kFp8, kInt8, kInt4, kInt2}) {
    const auto error_at = [&](float magnitude) {
      const std::vector<float> values = Uniform(100, magnitude);
      return RelativeError(values, DecodedRows(Must(Convert(values, precision))));
    };
    const double at_one = error_at(1);
    std::vector<float> magnitudes = {1e-25F, 1e-12F, 1e-5F, 1.6e-4F, 1e5F, 1e12F, 1e30F};
    for (int order = -18; order < 20; ++order) magnitudes.push_back(std::ldexp(1.1F, order));
    for (const float magnitude : magnitudes)
      EXPECT_LT(error_at(magnitude), 1.5 * at_one) << Name(precision) << " at " << magnitude;
  }
}

TEST(Calibration, OrdinaryTablesAndThoseThatAreServedAsStoredAreNotScaled) {
  for (const Precision precision : {kFp16, kFp8, kInt8, kInt4, kInt2}) {
    for (const float magnitude : {0.0F, 0.1F, 1.0F, 240.0F})
      EXPECT_EQ(Must(Convert(Uniform(20, magnitude), precision)).format().exponent, 0);
  }
  EXPECT_EQ(Must(Convert(Uniform(20, 0.003F), kInt8)).format().exponent, 0);
  EXPECT_EQ(Must(Convert(Uniform(20, 1e-20F), kFp32)).format().exponent, 0);
}

// Row 300 of 20,000 is in no sample.
TEST(Calibration, RowsThatTheSampleMissesAreHeld) {
  for (const float untrained : {0.0F, 1.6e-4F}) {
    for (const Precision precision : {kFp8, kInt8}) {
      std::vector<float> values = Uniform(20'000, untrained);
      const float trained = untrained == 0 ? 0x1p-30F : 0.25F;
      std::fill_n(&values[300 * kDim], kDim, trained);
      const std::vector<Row> rows = DecodedRows(Must(Convert(values, precision)));
      EXPECT_EQ(rows[300][0], trained);
      if (untrained != 0) {
        EXPECT_LT(RelativeError(std::span(values).first(300 * kDim), rows), 0.04);
      }
    }
  }
}

TEST(Calibration, SmallRowsAreHeldThoughMostRowsAreOrdinary) {
  for (const auto& [precision, small, error] :
       {std::tuple(kFp8, 1.6e-4F, 0.11), {kInt8, 4e-6F, 0.005}}) {
    std::vector<float> values = Uniform(400, 0.9F);
    const std::span untrained = std::span(values).first(40 * kDim);
    for (float& value : untrained) value *= small;
    EXPECT_LT(RelativeError(untrained, DecodedRows(Must(Convert(values, precision)))), error);
  }
}

TEST(Calibration, RowsThatHaveDecayedToNothingDoNotCount) {
  std::vector<float> values = Uniform(100, 1e-20F);
  values[0] = 1;
  EXPECT_EQ(Must(Convert(values, kFp8)).format().exponent, 0);
}

TEST(Calibration, WhatAPrecisionCannotHoldIsRefusedWithOneThatCan) {
  std::vector<float> values = Uniform(20'000, 1);
  values[300 * kDim] = 1e5;
  const TableSource sampled = Must(Convert(values, kFp8));
  std::array<std::byte, kDim> row;
  EXPECT_THAT(sampled.Read({300, 1}, row.data()),
              IsError(Code::kInvalidArgument, "row 300", "bf16"));
  values[0] = 1e5;
  EXPECT_THAT(Convert(values, kFp8).status(),
              IsError(Code::kInvalidArgument, "'t'", "1e+05", "bf16"));
  EXPECT_THAT(Convert(Uniform(5, 1e-37F), kInt8).status(), IsError(Code::kInvalidArgument, "bf16"));
}

TEST(Calibration, APackedTableKeepsItsExponentAndCanBeConvertedAgain) {
  const std::vector<float> values = Uniform(50, 1e-7F);
  const std::vector table = {Must(Convert(values, kFp16))};
  const TableSource packed = Must(Calibrate(Packed(table)[0]));
  EXPECT_FALSE(packed.needs_converting());
  EXPECT_EQ(DecodedRows(packed), DecodedRows(table[0]));
  const TableSource again = Must(Calibrate(Must(TableSource::Create(packed.found(), kInt8))));
  EXPECT_LT(RelativeError(values, DecodedRows(again)), 0.005);
}

TEST(FiniteValues, AnyNanOrInfinityIsFoundInItsRow) {
  for (const Precision precision : {kFp32, kFp16, kBf16, kInt8, kInt2}) {
    for (const uint32_t dim : {1, 3, 37}) {
      const RowFormat format{precision, dim};
      std::vector<std::byte> rows(5 * format.stride());
      for (size_t row = 0; row < 5; ++row)
        Must(EncodeRow(format, std::vector(dim, -6e4F), &rows[row * format.stride()]));
      EXPECT_EQ(FindNonFiniteRow(format, rows), std::nullopt);
      for (const size_t row : {4, 1}) {  // The last two bytes in use are the top of a float.
        const uint16_t infinity = precision == kFp32 || precision == kBf16 ? 0xFF80 : 0xFC00;
        StoreUnaligned(infinity, &rows[row * format.stride() + format.size() - 2]);
        EXPECT_EQ(FindNonFiniteRow(format, rows), row) << Name(precision) << ", dim " << dim;
      }
    }
  }
}

}  // namespace
}  // namespace hotrow::test
