// Bounds the calls that gRPC has read, and that no polling thread has taken yet. Thread-safe.
//
// Any thread in gRPC may read any socket. One that has nothing else to do reads calls faster than
// they can be served, or even refused.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "base/threads/mutex.h"

namespace hotrow {

class PendingCalls {
 public:
  PendingCalls(int64_t limit, const Clock& clock) : limit_(limit), clock_(clock) {}

  // Counts a new call, or returns false if there is no room for it.
  bool Admit() {
    if (admitted_ - taken_ >= limit_ && !ForgetLostCalls()) return false;
    ++admitted_;
    return true;
  }

  void OnTaken() { ++taken_; }

 private:
  static constexpr Duration kLostAfter = std::chrono::seconds(1);

  // gRPC may drop a call that has been counted. If none is being taken, none can be waiting.
  bool ForgetLostCalls() {
    const MutexLock lock(mutex_);
    const TimePoint now = clock_.Now();
    const int64_t taken = taken_;
    if (std::exchange(last_taken_, taken) != taken) last_progress_ = now;
    if (now - last_progress_ < kLostAfter) return false;
    last_progress_ = now;
    admitted_ = taken;
    return true;
  }

  const int64_t limit_;
  const Clock& clock_;
  std::atomic<int64_t> admitted_ = 0;
  std::atomic<int64_t> taken_ = 0;
  Mutex mutex_;
  int64_t last_taken_ ABSL_GUARDED_BY(mutex_) = -1;
  TimePoint last_progress_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
