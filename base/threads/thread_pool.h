// A fixed set of threads that run tasks in the order posted. Thread-safe.

#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "base/threads/mutex.h"

namespace hotrow {

class ThreadPool {
 public:
  using Task = absl::AnyInvocable<void()>;

  explicit ThreadPool(size_t threads);

  // Runs the tasks that are still queued.
  ~ThreadPool();

  size_t size() const { return threads_.size(); }

  void Post(Task task);

 private:
  // Returns an empty task once the pool is being destroyed and no task is left.
  Task AwaitTask();

  Mutex mutex_;
  CondVar changed_;
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace hotrow
