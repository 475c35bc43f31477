// Lets an event through at most once per interval, such as a log line that every request could
// cause. Thread-safe and lock-free.

#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "base/clock.h"

namespace hotrow {

class RateLimiter {
 public:
  explicit constexpr RateLimiter(Duration interval) : interval_(interval) {}

  // If the event may happen now, returns how many were suppressed since the last one that did.
  std::optional<size_t> Admit(TimePoint now) {
    TimePoint next = next_;
    if (now >= next && next_.compare_exchange_strong(next, now + interval_))
      return suppressed_.exchange(0);
    ++suppressed_;
    return std::nullopt;
  }

 private:
  const Duration interval_;
  std::atomic<TimePoint> next_ = TimePoint::min();
  std::atomic<size_t> suppressed_ = 0;
};

}  // namespace hotrow
