// A fixed number of threads that run tasks in the order in which they were posted. Thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/threads/mutex.h"

namespace hotrow {

class ThreadPool {
 public:
  using Task = absl::AnyInvocable<void()>;

  // A thread inherits the priority of the thread that starts it, and cannot raise it. Models may be
  // loaded at low priority, so a pool that is made during a load must start on its first task.
  enum class Start : uint8_t { kAtOnce, kOnFirstTask };

  // With kAtOnce, it throws std::system_error if the system gives it no thread at all.
  explicit ThreadPool(size_t threads, Start start = Start::kAtOnce);

  // Runs the tasks that are still queued.
  ~ThreadPool();

  // Queues a task. If the system has refused some of the threads, the pool works with those that it
  // has, and asks again at each call. If it has none, it drops the task and returns false.
  bool Post(Task task);

 private:
  void StartThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Post() wakes one thread at most, and each thread that takes a task wakes up to two more. If one
  // thread woke them all at once, Linux would often queue two on the same CPU and leave another
  // idle for milliseconds. PlanWakes() returns how many to Wake() once the mutex is released.
  size_t PlanWakes(size_t most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake(size_t threads);

  // Returns an empty task once the pool is being destroyed and no task is left.
  Task AwaitTask();

  const size_t size_;
  Mutex mutex_;
  CondVar changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;    // Threads that wait for `changed_`.
  size_t waking_ ABSL_GUARDED_BY(mutex_) = 0;  // Those of them that have been notified.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow
