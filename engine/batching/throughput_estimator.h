// How fast a device has lately got through its batches.

#pragma once

#include <cmath>
#include <cstddef>

#include "base/units.h"
#include "engine/batching/sub_request.h"

namespace hotrow {

class ThroughputEstimator {
 public:
  // In the time of one id: roughly that of 256 bytes of output, and a fiftieth of a request's own.
  static size_t CostOf(const BatchSize& lookup_plan) {
    return lookup_plan.ids + lookup_plan.output_bytes / 256 + 50;
  }

  void Record(size_t cost, Duration time) {
    const double kept = std::exp(-Seconds(time) / kMemorySeconds);
    cost_ = cost_ * kept + static_cast<double>(cost);
    seconds_ = seconds_ * kept + Seconds(time);
  }

  // Zero until something is recorded.
  Duration TimeFor(size_t cost) const {
    return DurationOf(cost_ > 0 ? static_cast<double>(cost) * seconds_ / cost_ : 0);
  }

 private:
  // Of work, not of batches, so that one small batch which stalls does not seem to be the rule.
  static constexpr double kMemorySeconds = 1;

  double cost_ = 0;
  double seconds_ = 0;
};

}  // namespace hotrow
