// Checks one row of a reply against the rows of its bag, in float64, to the bound that docs/api.md
// promises.

#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/work_item.h"
#include "loadtest/verify/reference_rows.h"

namespace hotrow::loadtest {

// A row's part in a sum.
struct Term {
  double weight = 0;
  double absolute_weight = 0;  // They differ if the bag has the row with weights of both signs.
  std::vector<ReferenceRow> values;  // More than one if a delta was being applied.
};

// Passes if one of each term's values, as served, makes the sum. It then returns how far `actual`
// is from the sum of the source's values, as a share of the bag's magnitude. NOT_FOUND if there
// were too many choices to settle it, and DATA_LOSS if the answer is wrong.
absl::StatusOr<double> CheckBag(std::span<const Term> terms, std::span<const float> actual,
                                OutputType type);

}  // namespace hotrow::loadtest
