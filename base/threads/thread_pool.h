// A fixed set of threads that run tasks in the order posted. Thread-safe.

#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"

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
  // Empty once the pool is being destroyed and nothing is left to do.
  Task AwaitTask();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace hotrow
