#include "tables/accuracy/error_meter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>

#include "tables/row_codec.h"

namespace hotrow {
namespace {

// The sums are in fp64, where the square of any fp32 value neither overflows nor vanishes.
template <typename Float>
ConversionError ErrorOfRow(uint64_t row, std::span<const Float> original,
                           std::span<const float> converted) {
  // Several partial sums let the compiler vectorise the loop, as it may not reorder one sum.
  constexpr size_t kLanes = 4;
  std::array<double, kLanes> differences{};
  std::array<double, kLanes> values{};
  std::array<double, kLanes> largest{};
  const auto add = [&](size_t column, size_t lane) {
    const double value = original[column];
    const double difference = std::abs(converted[column] - value);
    differences[lane] += difference * difference;
    values[lane] += value * value;
    largest[lane] = std::max(largest[lane], difference);
  };
  size_t column = 0;
  for (; column + kLanes <= original.size(); column += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) add(column + lane, lane);
  }
  for (; column < original.size(); ++column) add(column, 0);

  ConversionError error{
      .rows = 1,
      .squared_differences = std::accumulate(differences.begin(), differences.end(), 0.0),
      .squared_values = std::accumulate(values.begin(), values.end(), 0.0),
      .max_difference = std::ranges::max(largest),
      .worst_row = row};
  error.worst_row_error = error.relative();
  return error;
}

}  // namespace

void ConversionError::AddRow(uint64_t row, std::span<const float> original,
                             std::span<const float> converted) {
  *this += ErrorOfRow(row, original, converted);
}

void ConversionError::AddRow(uint64_t row, std::span<const double> original,
                             std::span<const float> converted) {
  *this += ErrorOfRow(row, original, converted);
}

ConversionError& ConversionError::operator+=(const ConversionError& other) {
  rows += other.rows;
  squared_differences += other.squared_differences;
  squared_values += other.squared_values;
  max_difference = std::max(max_difference, other.max_difference);
  if (other.worst_row_error > worst_row_error ||
      (other.worst_row_error == worst_row_error && other.worst_row < worst_row)) {
    worst_row = other.worst_row;
    worst_row_error = other.worst_row_error;
  }
  return *this;
}

double ConversionError::relative() const {
  return squared_values == 0 ? 0 : std::sqrt(squared_differences / squared_values);
}

void ErrorMeter::Replace(uint64_t row, std::span<const float> values) {
  std::vector<std::byte> encoded(format_.stride());
  if (IsReplaced(row) || !EncodeRow(format_, values, encoded.data()).ok()) return;
  replaced_.resize(rows_);
  replaced_[row] = true;
  std::vector<float> converted(format_.dim);
  DecodeRow(format_, encoded.data(), converted);
  Add(ErrorOfRow(row, values, converted));
}

void ErrorMeter::Add(const ConversionError& part) {
  const MutexLock lock(mutex_);
  total_ += part;
}

ConversionError ErrorMeter::total() const {
  const MutexLock lock(mutex_);
  return total_;
}

}  // namespace hotrow
