#include "tests/support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/bits.h"
#include "tests/support/matchers.h"

namespace hotrow::test {
namespace {

constexpr Precision PrecisionOf(OutputType type) {
  return std::array{Precision::kFp32, Precision::kFp16,
                    Precision::kBf16}[static_cast<size_t>(type)];
}

double Minifloat(uint32_t bits, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const auto exponent = static_cast<int>(bits >> mantissa_bits & ((1U << exponent_bits) - 1));
  const double fraction = std::ldexp(bits & ((1U << mantissa_bits) - 1), -mantissa_bits);
  const double magnitude =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return bits >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

double ReferenceInteger(size_t bits, size_t dim, const std::byte* row, size_t column) {
  const size_t code_bytes = (dim * bits + 7) / 8;
  const std::byte* trailer = row + (code_bytes + 3) / 4 * 4;
  const auto byte = std::to_integer<uint32_t>(row[column % code_bytes]);
  const uint32_t code = byte >> (column / code_bytes * bits) & ((1U << bits) - 1);
  return code * ReferenceHalf(LoadUnaligned<uint16_t>(trailer)) +
         ReferenceHalf(LoadUnaligned<uint16_t>(trailer + 2));
}

double ReferenceValue(RowFormat format, const std::byte* row, size_t column) {
  switch (format.precision) {
    case Precision::kFp32:
      return LoadUnaligned<float>(row + 4 * column);
    case Precision::kFp16:
      return ReferenceHalf(LoadUnaligned<uint16_t>(row + 2 * column));
    case Precision::kBf16:
      return std::bit_cast<float>(uint32_t{LoadUnaligned<uint16_t>(row + 2 * column)} << 16);
    case Precision::kFp8:
      return ReferenceFp8(std::to_integer<uint8_t>(row[column]));
    default:
      return ReferenceInteger(BitsPerValue(format.precision), format.dim, row, column);
  }
}

// Half the distance between neighbouring numbers of `type`, near `magnitude`.
double HalfStep(OutputType type, double magnitude) {
  if (type == OutputType::kFloat32) return 0;
  const bool half = type == OutputType::kFloat16;
  return std::ldexp(1, std::max(std::ilogb(magnitude), half ? -14 : -126) - (half ? 11 : 8));
}

}  // namespace

double ReferenceHalf(uint16_t bits) {
  if ((bits & 0x7C00) != 0x7C00) return Minifloat(bits, 5, 10);
  if ((bits & 0x3FF) != 0) return NAN;
  return bits >> 15 != 0 ? -INFINITY : INFINITY;
}

double ReferenceFp8(uint8_t bits) { return Minifloat(bits, 4, 3); }

Row ReferenceDecode(RowFormat format, const std::byte* row) {
  Row values(format.dim);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::ldexp(ReferenceValue(format, row, i), format.exponent);
  return values;
}

std::vector<Row> DecodedRows(const TableSource& source) {
  std::vector<std::byte> bytes(source.bytes());
  Must(source.Read({0, source.rows()}, bytes.data()));
  std::vector<Row> rows;
  for (size_t at = 0; at < bytes.size(); at += source.format().stride()) {
    rows.push_back(ReferenceDecode(source.format(), &bytes[at]));
  }
  return rows;
}

ExpectedRow ReferenceSum(const std::vector<Row>& table, std::span<const int64_t> rows,
                         std::span<const float> weights, uint32_t divisor) {
  ExpectedRow expected{Row(table[0].size())};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == kPadding) continue;
    const double weight = (weights.empty() ? 1.0 : weights[i]) / std::max(divisor, 1U);
    const Row& row = table.at(rows[i]);
    double largest = 0;
    for (size_t column = 0; column < row.size(); ++column) {
      expected.values[column] += weight * row[column];
      largest = std::max(largest, std::abs(row[column]));
    }
    expected.tolerance += 1e-5 * std::abs(weight) * largest;
  }
  return expected;
}

testing::AssertionResult Matches(const std::byte* actual, OutputType type,
                                 const ExpectedRow& expected) {
  const RowFormat format{PrecisionOf(type), static_cast<uint32_t>(expected.values.size())};
  const Row values = ReferenceDecode(format, actual);
  for (size_t i = 0; i < values.size(); ++i) {
    const double wanted = expected.values[i];
    const double bound = expected.tolerance + HalfStep(type, std::abs(wanted) + expected.tolerance);
    if (!(std::abs(values[i] - wanted) <= bound)) {
      return testing::AssertionFailure()
             << "column " << i << " is " << values[i] << ", not " << wanted << " +- " << bound;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Matches(const std::byte* output, const WorkItem& item,
                                 const std::vector<Row>& table) {
  const bool gather = item.operation == Operation::kGather;
  size_t first = 0;
  for (size_t bag = 0; bag < (gather ? item.rows.size() : item.lengths.size()); ++bag) {
    const size_t length = gather ? 1 : item.lengths[bag];
    const ExpectedRow expected =
        ReferenceSum(table, item.rows.subspan(first, length),
                     item.weights.empty() ? item.weights : item.weights.subspan(first, length),
                     item.divisors.empty() ? 1 : item.divisors[bag]);
    auto result =
        Matches(output + item.output.offset + bag * item.output.stride, item.output_type, expected);
    if (!result) return result << ", in bag " << bag << " of length " << length;
    first += length;
  }
  return testing::AssertionSuccess();
}

}  // namespace hotrow::test
