#include "base/threads/thread_pool.h"

#include <utility>

namespace hotrow {

ThreadPool::ThreadPool(size_t threads) {
  for (size_t i = 0; i < threads; ++i) {
    threads_.emplace_back([this] {
      while (Task task = AwaitTask()) task();
    });
  }
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

void ThreadPool::Post(Task task) {
  {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.NotifyOne();
}

ThreadPool::Task ThreadPool::AwaitTask() {
  const MutexLock lock(mutex_);
  while (!stopping_ && tasks_.empty()) changed_.Wait(mutex_);
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace hotrow
