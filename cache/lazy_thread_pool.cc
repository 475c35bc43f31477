#include "cache/lazy_thread_pool.h"

#include <system_error>
#include <utility>

namespace hotrow::cache {

LazyThreadPool::~LazyThreadPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

bool LazyThreadPool::Post(Task task) {
  {
    const MutexLock lock(mutex_);
    StartThreads();
    if (threads_.empty()) return false;
    tasks_.push_back(std::move(task));
  }
  changed_.NotifyOne();
  return true;
}

void LazyThreadPool::StartThreads() {
  while (threads_.size() < size_) {
    try {
      threads_.emplace_back([this] {
        while (Task task = AwaitTask()) task();
      });
    } catch (const std::system_error&) {
      return;
    }
  }
}

LazyThreadPool::Task LazyThreadPool::AwaitTask() {
  const MutexLock lock(mutex_);
  while (tasks_.empty() && !stopping_) changed_.Wait(mutex_);
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace hotrow::cache
