#include "base/threads/delayed_tasks.h"

#include <utility>

namespace hotrow {

void DelayedTasks::Add(TimePoint time, absl::AnyInvocable<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.emplace(time, std::move(task));
  if (!running_) alarm_->RingBy(time);
}

TimePoint DelayedTasks::RunDue() {
  const MutexLock lock(mutex_);
  running_ = true;
  while (!tasks_.empty() && tasks_.begin()->first <= clock_.Now()) {
    auto task = tasks_.extract(tasks_.begin());
    const MutexUnlock unlock(mutex_);
    task.mapped()();
  }
  running_ = false;
  return tasks_.empty() ? kNever : tasks_.begin()->first;
}

}  // namespace hotrow
