// Estimates how long a device will take over some work, from a moving average of its recent
// batches. Not thread-safe.

#pragma once

#include <cmath>
#include <cstddef>

#include "base/units.h"
#include "engine/batching/sub_request.h"

namespace hotrow {

class ThroughputEstimator {
 public:
  // The unit is the time to look up one id. Writing 256 bytes of output takes about one unit, and
  // the overhead of a request about fifty.
  static size_t CostOf(const BatchSize& size) { return size.ids + size.output_bytes / 256 + 50; }

  void Record(size_t cost, Duration time) {
    const double kept = std::exp(-Seconds(time) / kDecaySeconds);
    cost_ = cost_ * kept + static_cast<double>(cost);
    seconds_ = seconds_ * kept + Seconds(time);
  }

  // Returns zero until a batch has been recorded.
  Duration TimeFor(size_t cost) const {
    return DurationOf(cost_ > 0 ? static_cast<double>(cost) * seconds_ / cost_ : 0);
  }

 private:
  // The average decays with busy time, not with each batch, so one small batch that stalls changes
  // it little.
  static constexpr double kDecaySeconds = 1;

  double cost_ = 0;
  double seconds_ = 0;
};

}  // namespace hotrow
