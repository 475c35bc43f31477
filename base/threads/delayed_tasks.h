// Runs each task at a given time, on an alarm's thread. Thread-safe.

#pragma once

#include <map>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "base/clock.h"
#include "base/threads/mutex.h"

namespace hotrow {

class DelayedTasks {
 public:
  // The clock must outlive this. Tasks that have not run when it is destroyed never do.
  explicit DelayedTasks(Clock& clock)
      : clock_(clock), alarm_(clock.NewAlarm([this] { return RunDue(); })) {}

  // A task may call this too.
  void Add(TimePoint time, absl::AnyInvocable<void()> task);

 private:
  TimePoint RunDue();

  const Clock& clock_;
  Mutex mutex_;
  std::multimap<TimePoint, absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  const std::unique_ptr<Alarm> alarm_;  // Last, so that its thread ends first.
};

}  // namespace hotrow
