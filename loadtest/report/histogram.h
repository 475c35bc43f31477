// Durations, counted in buckets so narrow that any percentile is right to within 1%.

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

  // Never less than the true one, and exact at 100. Zero if nothing was added.
  Duration Percentile(double percent) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  Duration longest_{};
};

}  // namespace hotrow::loadtest
