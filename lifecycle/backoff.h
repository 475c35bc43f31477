// Spaces out the attempts at something that keeps failing. Not thread-safe.

#pragma once

#include <algorithm>
#include <chrono>

#include "base/clock.h"

namespace hotrow {

class Backoff {
 public:
  bool IsDue(TimePoint now) const { return now >= next_attempt_; }

  // The next attempt is due after a second, and each failure doubles that, up to a minute. After a
  // slow attempt the wait is at least as long as the attempt was, so that reloading a large model
  // in vain does not take all of the time.
  void RecordFailure(TimePoint began, TimePoint now) {
    delay_ = std::clamp<Duration>(2 * delay_, std::chrono::seconds(1), std::chrono::minutes(1));
    next_attempt_ = now + std::max(delay_, now - began);
  }

  // For when the cause may have gone.
  void MakeDue() { next_attempt_ = TimePoint::min(); }

 private:
  Duration delay_{};
  TimePoint next_attempt_ = TimePoint::min();
};

}  // namespace hotrow
