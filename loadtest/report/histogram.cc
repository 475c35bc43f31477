#include "loadtest/report/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hotrow::loadtest {
namespace {

// Buckets are spaced like floating-point numbers: a bucket's index is an exponent, and this many
// bits after the duration's leading one.
constexpr int kFractionBits = 7;

size_t BucketOf(uint64_t nanoseconds) {
  const int shift = std::max(static_cast<int>(std::bit_width(nanoseconds)) - kFractionBits - 1, 0);
  return (size_t{1} << kFractionBits) * shift + (nanoseconds >> shift);
}

Duration LastOf(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> kFractionBits, 1) - 1;
  return Duration(((bucket - (shift << kFractionBits) + 1) << shift) - 1);
}

}  // namespace

void Histogram::Add(Duration duration) {
  const size_t bucket = BucketOf(std::max(duration, Duration::zero()).count());
  if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
  ++buckets_[bucket];
  ++count_;
  longest_ = std::max(longest_, duration);
}

Histogram& Histogram::operator+=(const Histogram& other) {
  buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
  for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  longest_ = std::max(longest_, other.longest_);
  return *this;
}

Duration Histogram::Percentile(double percent) const {
  const double rank = std::max(std::ceil(percent * static_cast<double>(count_) / 100), 1.0);
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (static_cast<double>(seen) >= rank) return std::min(LastOf(bucket), longest_);
  }
  return longest_;
}

}  // namespace hotrow::loadtest
