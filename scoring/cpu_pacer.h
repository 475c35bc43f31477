// Keeps scoring from using up a container's CPU limit. Not thread-safe.
//
// Such a limit is a quota of CPU time for each 100 ms or so, on a machine that may have idle cores.
// Priorities do not help there: once the quota is spent, the kernel stops every thread until the
// next period, and lookups with them. So runs pause while the whole process is close to the limit.

#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/clock.h"

namespace hotrow {

class CpuPacer {
 public:
  explicit CpuPacer(double cpu_limit) : cpus_(kShareOfLimit * cpu_limit) {}

  // Returns how long to pause before the next run, given all the CPU time that the process has
  // used.
  Duration PauseAt(TimePoint now, Duration cpu_time) {
    const double used = Seconds(cpu_time - std::exchange(cpu_time_, cpu_time));
    const double elapsed = Seconds(now - std::exchange(time_, now));
    ahead_ = std::clamp(ahead_ + used / cpus_ - elapsed, -kBurstSeconds, kLongestPauseSeconds);
    return DurationOf(std::max(ahead_, 0.0));
  }

 private:
  static constexpr double kShareOfLimit = 0.9;

  // How much idle time a burst of runs may make up for.
  static constexpr double kBurstSeconds = 0.005;

  // So that scores go on even while lookups alone are at the limit.
  static constexpr double kLongestPauseSeconds = 0.02;

  const double cpus_;
  TimePoint time_;
  Duration cpu_time_{};
  double ahead_ = 0;  // The seconds by which the process has outrun its share.
};

}  // namespace hotrow
