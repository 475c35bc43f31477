#include "base/clock.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/threads/mutex.h"

namespace hotrow {
namespace {

class SystemAlarm final : public Alarm {
 public:
  explicit SystemAlarm(Ring ring) : ring_(std::move(ring)) {}

  ~SystemAlarm() override {
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
      changed_.NotifyOne();
    }
    thread_.join();
  }

  void RingBy(TimePoint time) override {
    const MutexLock lock(mutex_);
    if (time >= time_) return;
    time_ = time;
    changed_.NotifyOne();
  }

 private:
  // Waits until `next`, or any earlier time that is set. Returns false if the alarm is being
  // destroyed.
  bool AwaitTime(TimePoint next) {
    const MutexLock lock(mutex_);
    time_ = std::min(time_, next);
    while (!stopping_ && std::chrono::steady_clock::now() < time_)
      changed_.WaitUntil(mutex_, time_);
    time_ = kNever;
    return !stopping_;
  }

  const Ring ring_;
  Mutex mutex_;
  CondVar changed_;
  TimePoint time_ ABSL_GUARDED_BY(mutex_) = kNever;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_{[this] {
    for (TimePoint next = kNever; AwaitTime(next);) next = ring_();
  }};
};

class SteadyClock final : public Clock {
 public:
  TimePoint Now() const override { return std::chrono::steady_clock::now(); }

  std::unique_ptr<Alarm> NewAlarm(Alarm::Ring ring) override {
    return std::make_unique<SystemAlarm>(std::move(ring));
  }
};

}  // namespace

Clock& SystemClock() {
  static SteadyClock clock;
  return clock;
}

bool SleepUntil(TimePoint time, const std::stop_token& stop) {
  if (SystemClock().Now() < time) {
    Mutex mutex;
    CondVar stopped;
    const std::stop_callback wake(stop, [&] {
      const MutexLock lock(mutex);
      stopped.NotifyOne();
    });
    const MutexLock lock(mutex);
    while (!stop.stop_requested() && SystemClock().Now() < time) stopped.WaitUntil(mutex, time);
  }
  return !stop.stop_requested();
}

}  // namespace hotrow
