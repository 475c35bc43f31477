// A clock that moves only when told to, and rings its alarms on the thread that tells it. An
// alarm that is set for a time that has already come rings at once, on a thread of its own.

#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>

#include "base/clock.h"

namespace hotrow::test {

// Its alarms must not be destroyed while it advances.
class FakeClock final : public Clock {
 public:
  TimePoint Now() const override { return now_; }

  std::unique_ptr<Alarm> NewAlarm(Alarm::Ring ring) override {
    const std::lock_guard lock(mutex_);
    return std::make_unique<FakeAlarm>(*this, settings_.emplace_back(std::move(ring)));
  }

  void Advance(Duration duration) {
    {
      const std::lock_guard lock(mutex_);
      now_ = Now() + duration;
    }
    while (Setting* due = TakeDueAlarm()) Set(*due, due->ring());
  }

 private:
  struct Setting {
    explicit Setting(Alarm::Ring function) : ring(std::move(function)) {}

    Alarm::Ring ring;
    TimePoint time = kNever;
  };

  struct FakeAlarm final : Alarm {
    FakeAlarm(FakeClock& owner, Setting& own) : clock(owner), setting(own) {}

    void RingBy(TimePoint time) override {
      time <= clock.Now() ? at_once->RingBy(TimePoint::min()) : clock.Set(setting, time);
    }

    FakeClock& clock;
    Setting& setting;
    const std::unique_ptr<Alarm> at_once = SystemClock().NewAlarm([this] {
      clock.Set(setting, setting.ring());
      return kNever;
    });
  };

  void Set(Setting& setting, TimePoint time) {
    const std::lock_guard lock(mutex_);
    setting.time = std::min(setting.time, time);
  }

  Setting* TakeDueAlarm() {
    const std::lock_guard lock(mutex_);
    const auto first = std::ranges::min_element(settings_, {}, &Setting::time);
    if (first == settings_.end() || Now() < first->time) return nullptr;
    first->time = kNever;
    return &*first;
  }

  std::atomic<TimePoint> now_ = TimePoint(std::chrono::hours(1));
  std::mutex mutex_;
  std::deque<Setting> settings_;
};

}  // namespace hotrow::test
