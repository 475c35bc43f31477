// Checks one row of a reply against the table rows in its bag. It computes in float64, and allows
// the error that docs/api.md promises. Thread-safe.

#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/work_item.h"
#include "loadtest/verify/reference_rows.h"

namespace hotrow::loadtest {

// One table row's contribution to a bag's sum.
struct Term {
  double weight = 0;
  // The sum of the absolute values of the row's weights, whose plain sum is `weight`.
  double absolute_weight = 0;
  // The values that the row may have had. There are several if a delta was being applied.
  std::vector<ReferenceRow> values;
};

// Checks that some choice of one served value for each term sums to `actual`. If so, returns how
// far `actual` is from the same sum of the checkpoint's unconverted values, as a fraction of the
// bag's magnitude. Returns DATA_LOSS if the answer is wrong, and NOT_FOUND if there were too many
// choices to try.
absl::StatusOr<double> CheckBag(std::span<const Term> terms, std::span<const float> actual,
                                OutputType type);

}  // namespace hotrow::loadtest
