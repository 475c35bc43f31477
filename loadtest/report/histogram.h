// A histogram of durations, whose percentiles are accurate to within 1%. It is not thread-safe.

#pragma once

#include <cstdint>
#include <vector>

#include "base/units.h"

namespace hotrow::loadtest {

class Histogram {
 public:
  // A negative duration counts as zero.
  void Add(Duration duration);
  Histogram& operator+=(const Histogram& other);

  uint64_t count() const { return count_; }

  // The result is never below the true percentile, and is exact for 100. It is zero if nothing was
  // added.
  Duration Percentile(double percent) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  Duration longest_{};
};

}  // namespace hotrow::loadtest
