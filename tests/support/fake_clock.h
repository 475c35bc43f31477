// A clock that moves only when told to, and rings its alarms on the thread that tells it.

#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "base/clock.h"

namespace hotrow::test {

// It has room for one alarm.
class FakeClock final : public Clock {
 public:
  TimePoint Now() const override { return now_; }

  std::unique_ptr<Alarm> NewAlarm(std::function<void()> ring) override {
    ring_ = std::move(ring);
    return std::make_unique<FakeAlarm>(*this);
  }

  void Advance(Duration duration) {
    {
      const std::lock_guard lock(mutex_);
      now_ = Now() + duration;
    }
    while (TakeDueAlarm()) ring_();
  }

 private:
  struct FakeAlarm final : Alarm {
    explicit FakeAlarm(FakeClock& owner) : clock(owner) {}

    void RingBy(TimePoint time) override {
      const std::lock_guard lock(clock.mutex_);
      clock.alarm_time_ = std::min(clock.alarm_time_, time);
    }

    FakeClock& clock;
  };

  bool TakeDueAlarm() {
    const std::lock_guard lock(mutex_);
    if (Now() < alarm_time_) return false;
    alarm_time_ = kNever;
    return true;
  }

  std::atomic<TimePoint> now_ = TimePoint(std::chrono::hours(1));
  std::function<void()> ring_;
  std::mutex mutex_;
  TimePoint alarm_time_ = kNever;
};

}  // namespace hotrow::test
