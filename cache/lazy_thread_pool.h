// A thread pool that starts its threads when it is first given a task. Thread-safe.
//
// A thread inherits the priority of the thread that starts it, and without privileges it can never
// raise it. Models may be loaded on a thread of low priority, so a pool that is created during a
// load must not start its threads then. Post() must be called only from threads of normal priority.

#pragma once

#include <cstddef>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/threads/mutex.h"

namespace hotrow::cache {

class LazyThreadPool {
 public:
  using Task = absl::AnyInvocable<void()>;

  explicit LazyThreadPool(size_t threads) : size_(threads) {}

  // Runs the tasks that are still queued.
  ~LazyThreadPool();

  // Queues a task. If the system refuses some of the threads, the pool works with those that it has
  // and tries again at the next call. If it has none, it drops the task and returns false.
  bool Post(Task task);

 private:
  void StartThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns an empty task once the pool is being destroyed and the queue is empty.
  Task AwaitTask();

  const size_t size_;
  Mutex mutex_;
  CondVar changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::cache
