// Time as a dependency, so that tests of deadlines and delays never sleep. Thread-safe.

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>

#include "base/units.h"

namespace hotrow {

using TimePoint = std::chrono::steady_clock::time_point;

inline constexpr TimePoint kNever = TimePoint::max();

// Calls a function at a chosen time. The destructor waits for a call in progress.
class Alarm {
 public:
  virtual ~Alarm() = default;

  // Rings once at `time`, unless it is already set to ring sooner.
  virtual void RingBy(TimePoint time) = 0;
};

class Clock {
 public:
  virtual ~Clock() = default;

  virtual TimePoint Now() const = 0;

  // `ring` is called with no lock held, so it may set the alarm again.
  virtual std::unique_ptr<Alarm> NewAlarm(std::function<void()> ring) = 0;
};

// The monotonic clock. Each of its alarms has a thread.
Clock& SystemClock();

// By that clock. Returns false, at once, if a stop is requested.
bool SleepUntil(TimePoint time, const std::stop_token& stop);

}  // namespace hotrow
