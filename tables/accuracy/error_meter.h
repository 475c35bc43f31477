// Measures how far a table's rows move when they are converted to another precision.
//
// A relative error is the Euclidean length of the differences over that of the original values. It
// is the same at any magnitude, and is 0 for zeros that stay zeros.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/threads/mutex.h"
#include "tables/row_format.h"

namespace hotrow {

// The error of some rows. It is a plain value with no locking.
struct ConversionError {
  void AddRow(uint64_t row, std::span<const float> original, std::span<const float> converted);
  void AddRow(uint64_t row, std::span<const double> original, std::span<const float> converted);
  ConversionError& operator+=(const ConversionError& other);

  // Returns the relative error of all the rows together.
  double relative() const;

  uint64_t rows = 0;
  double squared_differences = 0;
  double squared_values = 0;
  double max_difference = 0;  // Of any one value.

  // The first of the rows that have the highest relative error, if that is not 0.
  uint64_t worst_row = 0;
  double worst_row_error = 0;
};

// Collects one table's error from the threads that convert it; see TableSource::Measured().
// Thread-safe, except that every call of Replace() must come before the table is read.
class ErrorMeter {
 public:
  // `format` is what the table's `rows` are converted to.
  ErrorMeter(RowFormat format, uint64_t rows) : format_(format), rows_(rows) {}

  // Counts `values` in place of the table's own row, as when a delta overwrites that. It does
  // nothing if the row has been replaced already, or if the format cannot hold the values.
  void Replace(uint64_t row, std::span<const float> values);
  bool IsReplaced(uint64_t row) const { return !replaced_.empty() && replaced_[row]; }

  void Add(const ConversionError& part);
  ConversionError total() const;

 private:
  const RowFormat format_;
  const uint64_t rows_;
  std::vector<bool> replaced_;  // By row. It is empty until one is replaced.

  mutable Mutex mutex_;
  ConversionError total_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
