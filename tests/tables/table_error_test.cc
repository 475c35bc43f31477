#include "tables/accuracy/table_error.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/enum_names.h"
#include "tables/calibration.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/reference.h"

namespace hotrow::test {
namespace {

std::vector<TableError> ErrorsOf(const TableSource& table) {
  return Must(ComparePrecisions({&table, 1}, {.threads = 3}));
}

const TableError& ErrorAt(const std::vector<TableError>& errors, Precision precision) {
  return errors[static_cast<size_t>(precision)];
}

// Compares the figures with those of the rows that a server would load, as the reference decodes
// them.
void ExpectErrorsOfServedRows(const TableSource& table, const std::vector<Row>& original) {
  for (const TableError& measured : ErrorsOf(table)) {
    SCOPED_TRACE(Name(measured.precision));
    const TableSource served =
        Must(Calibrate(Must(TableSource::Create(table.found(), measured.precision))));
    const std::vector<Row> rows = DecodedRows(served);
    double differences = 0;
    double values = 0;
    double largest = 0;
    std::vector<double> by_row;
    for (size_t i = 0; i < rows.size(); ++i) {
      double distance = 0;
      double length = 0;
      for (size_t column = 0; column < rows[i].size(); ++column) {
        const double difference = static_cast<float>(rows[i][column]) - original[i][column];
        largest = std::max(largest, std::abs(difference));
        distance = std::hypot(distance, difference);
        length = std::hypot(length, original[i][column]);
      }
      by_row.push_back(length == 0 ? 0 : distance / length);
      differences = std::hypot(differences, distance);
      values = std::hypot(values, length);
    }
    // A table that is served as it is stored differs from the reference's fp64 values by rounding.
    constexpr double kRounding = 1e-7;
    const ConversionError& error = measured.error;
    const double worst = std::ranges::max(by_row);
    EXPECT_EQ(measured.bytes, served.bytes());
    EXPECT_NEAR(error.relative(), differences / values, 1e-3 * error.relative() + kRounding);
    EXPECT_NEAR(error.max_difference, largest, 1e-3 * largest + kRounding * values);
    EXPECT_NEAR(error.worst_row_error, worst, 1e-3 * worst + kRounding);
    EXPECT_NEAR(by_row[error.worst_row], worst, 1e-3 * worst + kRounding);
  }
}

TEST(TableError, IsThatOfTheServedRowsAtAnyMagnitude) {
  Random random(1);
  for (const float magnitude : {1e-25F, 1e-4F, 1.0F, 1e30F}) {
    std::vector<float> values(size_t{300} * 13);
    for (size_t i = 13; i < values.size(); ++i) values[i] = magnitude * random.Unit();
    const TableSource table = SourceOf(Matrix("t", 13, values), std::nullopt);
    ExpectErrorsOfServedRows(table, DecodedRows(table));
  }
}

TEST(TableError, AQuantisedTableIsComparedWithItsStoredValues) {
  Random random(2);
  const TableSource int4 = SourceOf(RandomMatrix("t", 100, 10, random), Precision::kInt4);
  const TableSource packed = Packed({&int4, 1})[0];
  ExpectErrorsOfServedRows(packed, DecodedRows(packed));
  EXPECT_EQ(ErrorAt(ErrorsOf(packed), Precision::kInt4).error.max_difference, 0);
  EXPECT_GT(ErrorAt(ErrorsOf(packed), Precision::kInt2).error.max_difference, 0);
}

TEST(TableError, DoublesLoseSomethingEvenAsFp32) {
  const TableSource table =
      SourceOf({{"t", "F64", {3, 1}}, BytesOf(std::vector{1.0, 0.1, 1e-60})}, std::nullopt);
  const ConversionError error = ErrorAt(ErrorsOf(table), Precision::kFp32).error;
  EXPECT_EQ(error.max_difference, double{0.1F} - 0.1);
  EXPECT_EQ(error.worst_row, 2);
  EXPECT_EQ(error.worst_row_error, 1);
}

TEST(TableError, ZerosHaveNoError) {
  for (const TableError& each : ErrorsOf(SourceOf(Matrix("t", 2, {0, 0}), std::nullopt))) {
    EXPECT_EQ(each.error.relative(), 0);
    EXPECT_EQ(each.error.worst_row_error, 0);
  }
}

TEST(TableError, EveryRowCountsAndTheFirstFaultIsGiven) {
  constexpr uint64_t kRows = 1'200'000;  // Enough for several threads.
  std::vector<float> values(kRows * 4, 1);
  // These rows are not in the sample that chooses the table's exponent.
  for (const uint64_t row : {kRows - 1, uint64_t{1'000'000}}) values[row * 4] = 1001;
  const auto errors = ErrorsOf(SourceOf(Matrix("t", 4, values), std::nullopt));
  const ConversionError& bf16 = ErrorAt(errors, Precision::kBf16).error;
  EXPECT_EQ(bf16.rows, kRows);
  EXPECT_EQ(bf16.squared_differences, 2);
  EXPECT_EQ(bf16.worst_row, 1'000'000);
  EXPECT_THAT(ErrorAt(errors, Precision::kFp8).refusal,
              IsError(Code::kInvalidArgument, "row 1000000", "overflow fp8"));
}

TEST(TableError, ATableThatNoPrecisionHoldsIsAFailure) {
  const TableSource table = SourceOf(Matrix("t", 1, {1, NAN}), Precision::kInt8);
  EXPECT_THAT(ComparePrecisions({&table, 1}, {}).status(),
              IsError(Code::kInvalidArgument, "row 1", "NaN"));
}

}  // namespace
}  // namespace hotrow::test
