// Estimates how long a device will take over some work, from a moving average of its recent
// batches. Not thread-safe.

#pragma once

#include <algorithm>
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
    total_seconds_ += Seconds(time);
  }

  // Returns zero until a batch has been recorded. A first batch is often slow, and says little of
  // a long queue, so the result is at most a few times all the time that has been recorded.
  Duration TimeFor(size_t cost) const {
    const double seconds = cost_ > 0 ? static_cast<double>(cost) * seconds_ / cost_ : 0;
    return DurationOf(std::min(seconds, kMostExtrapolation * total_seconds_));
  }

 private:
  // The average decays with busy time, not with each batch, so one small batch that stalls changes
  // it little.
  static constexpr double kDecaySeconds = 1;
  static constexpr double kMostExtrapolation = 8;

  double cost_ = 0;
  double seconds_ = 0;
  double total_seconds_ = 0;  // This one does not decay.
};

}  // namespace hotrow
