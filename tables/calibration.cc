#include "tables/calibration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "base/threads/mutex.h"
#include "tables/float_scan.h"
#include "tables/small_float.h"

namespace hotrow {
namespace {

// A row's *magnitude* is that of its largest value, and its *order* is floor(log2(magnitude)).

// The range of row magnitudes that a precision converts accurately.
struct PrecisionLimits {
  int lowest_order;  // Below this order, a row's relative error is larger than at magnitude 1.
  float largest;
  // The orders that scaling leaves free above the largest row, for deltas to grow into.
  int headroom_orders;
};

// Returns nothing for fp32 and bf16, whose range needs no scaling.
std::optional<PrecisionLimits> LimitsOf(Precision precision) {
  switch (precision) {
    case Precision::kFp8:
      return PrecisionLimits{-4, kLargestFp8, 1};
    case Precision::kInt8:
      return PrecisionLimits{-9, kLargestHalf, 4};
    case Precision::kFp16:
    case Precision::kInt4:
    case Precision::kInt2:
      return PrecisionLimits{-13, kLargestHalf, 4};
    default:
      return std::nullopt;
  }
}

// The quantiles of magnitude that define a *typical* row and a *small* row. Many tables have both
// trained rows and far smaller ones that training never reached.
constexpr double kTypical = 0.5;
constexpr double kSmall = 1.0 / 16;

// Scaling aims the typical row this far above the lowest order, and accepts a row this far below.
constexpr int kMarginOrders = 2;

// Rows this far below both the largest row and 1 count as zeros. Weight decay leaves many.
constexpr int kNegligibleOrders = 20;

// A sample is trusted if values of this size would not overflow at the exponent that it gives.
constexpr float kOrdinaryLargest = 64;

// A histogram of the magnitudes of some of a table's rows. Thread-safe.
class Magnitudes {
 public:
  // Adds a range of rows. `table` must be fp32.
  absl::Status Add(const TableSource& table, RowRange range) {
    const size_t stride = table.format().stride() / sizeof(float);
    const auto values = std::make_unique_for_overwrite<float[]>(range.count * stride);
    HOTROW_RETURN_IF_ERROR(table.Read(range, reinterpret_cast<std::byte*>(values.get())));
    std::vector<float> magnitudes(range.count);
    for (size_t row = 0; row < range.count; ++row) {
      magnitudes[row] = RangeOf({&values[row * stride], table.format().dim}).magnitude();
    }
    const MutexLock lock(mutex_);
    for (const float magnitude : magnitudes) {
      if (magnitude > 0) ++rows_by_order_[std::ilogb(magnitude)];
      largest_ = std::max(largest_, magnitude);
    }
    return absl::OkStatus();
  }

  float largest() const {
    const MutexLock lock(mutex_);
    return largest_;
  }

  // Returns the order at the quantile `share` of the rows that are not negligible. At least one row
  // must be nonzero.
  int OrderAt(double share) const {
    const MutexLock lock(mutex_);
    auto order = rows_by_order_.lower_bound(std::min(std::ilogb(largest_), 0) - kNegligibleOrders);
    double rows = 0;
    for (auto each = order; each != rows_by_order_.end(); ++each) rows += each->second;
    for (double passed = order->second; passed < share * rows;) passed += (++order)->second;
    return order->first;
  }

 private:
  mutable Mutex mutex_;
  std::map<int, double> rows_by_order_ ABSL_GUARDED_BY(mutex_);
  float largest_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Returns the exponent nearest to 0 that suits typical and small rows, unless the largest row needs
// a higher one.
int ExponentFor(const Magnitudes& magnitudes, const PrecisionLimits& limits) {
  if (magnitudes.largest() == 0) return 0;
  const int typical = magnitudes.OrderAt(kTypical) - limits.lowest_order;
  const int small = magnitudes.OrderAt(kSmall) - limits.lowest_order;
  const int wanted =
      std::min(typical < 0 ? typical - kMarginOrders : 0, small < -kMarginOrders ? small : 0);

  int least = std::ilogb(magnitudes.largest()) - std::ilogb(limits.largest);
  if (std::ldexp(magnitudes.largest(), -least) > limits.largest) ++least;
  const int with_headroom = least + limits.headroom_orders;
  return std::clamp(std::max(wanted, least <= 0 ? std::min(with_headroom, 0) : with_headroom),
                    -kMaxExponent, kMaxExponent);
}

bool NeedsAllRows(const Magnitudes& sample, const PrecisionLimits& limits) {
  const int exponent = ExponentFor(sample, limits);
  return sample.largest() == 0 || exponent > 0 ||
         std::ldexp(limits.largest, exponent) < kOrdinaryLargest;
}

}  // namespace

absl::StatusOr<TableSource> Calibrate(const TableSource& table, const LoadOptions& options) {
  const Precision precision = table.format().precision;
  const std::optional<PrecisionLimits> limits = LimitsOf(precision);
  if (!limits || !table.is_encoded()) return table;

  HOTROW_ASSIGN_OR_RETURN(const TableSource floats,
                          TableSource::Create(table.found(), Precision::kFp32));
  std::optional<Magnitudes> magnitudes(std::in_place);
  for (const RowRange range : SampleRows(floats)) {
    HOTROW_RETURN_IF_ERROR(magnitudes->Add(floats, range));
  }
  if (NeedsAllRows(*magnitudes, *limits)) {
    magnitudes.emplace();
    HOTROW_RETURN_IF_ERROR(
        LoadInParallel({&floats, 1}, {.threads = options.threads, .stop = options.stop},
                       [&](size_t, RowRange range) { return magnitudes->Add(floats, range); }));
  }
  if (magnitudes->largest() == 0) return table;

  const int exponent = ExponentFor(*magnitudes, *limits);
  const int typical = magnitudes->OrderAt(kTypical);
  if (typical - exponent >= limits->lowest_order - kMarginOrders)
    return table.WithExponent(exponent);
  return InvalidArgument(
      "table {}: {} cannot hold both its largest value, {:.3g}, and its typical rows, of about "
      "{:.1g}; precision bf16 would",
      Quote(table.name()), Name(precision), magnitudes->largest(), std::ldexp(1.5, typical));
}

absl::StatusOr<TableSource> CalibrateFrom(const TableSource& base, const TableSource& table,
                                          const LoadOptions& options) {
  if (!table.is_encoded()) return table;
  HOTROW_ASSIGN_OR_RETURN(const TableSource fitted, Calibrate(base, options));
  return table.WithExponent(fitted.format().exponent);
}

}  // namespace hotrow
