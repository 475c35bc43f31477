// The right answers, worked out plainly in float64 from the documented row format. It shares no
// decoding or pooling code with the product.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/work_item.h"
#include "tables/table_source.h"

namespace hotrow::test {

using Row = std::vector<double>;

double ReferenceHalf(uint16_t bits);
double ReferenceFp8(uint8_t bits);
Row ReferenceDecode(RowFormat format, const std::byte* row);

// Every row of a table, as stored and then decoded.
std::vector<Row> DecodedRows(const TableSource& source);

struct ExpectedRow {
  Row values;
  double tolerance = 0;  // The contract's bound for fp32 output.
};

ExpectedRow ReferenceSum(const std::vector<Row>& table, std::span<const int64_t> rows,
                         std::span<const float> weights, uint32_t divisor);

// Whether the row of `type` at `actual` is within the bound, after at most one more rounding.
testing::AssertionResult Matches(const std::byte* actual, OutputType type,
                                 const ExpectedRow& expected);

// Checks every output row of `item` in a batch's `output`.
testing::AssertionResult Matches(const std::byte* output, const WorkItem& item,
                                 const std::vector<Row>& table);

}  // namespace hotrow::test
