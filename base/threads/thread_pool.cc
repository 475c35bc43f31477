#include "base/threads/thread_pool.h"

#include <cerrno>
#include <system_error>
#include <utility>

namespace hotrow {

ThreadPool::ThreadPool(size_t threads, Start start) : size_(threads) {
  if (start == Start::kOnFirstTask) return;
  const MutexLock lock(mutex_);
  StartThreads();
  if (threads_.empty())
    throw std::system_error(EAGAIN, std::generic_category(), "starting a thread");
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

bool ThreadPool::Post(Task task) {
  {
    const MutexLock lock(mutex_);
    if (!stopping_) StartThreads();
    if (threads_.empty()) return false;
    tasks_.push_back(std::move(task));
  }
  changed_.NotifyOne();
  return true;
}

void ThreadPool::StartThreads() {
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

ThreadPool::Task ThreadPool::AwaitTask() {
  const MutexLock lock(mutex_);
  while (!stopping_ && tasks_.empty()) changed_.Wait(mutex_);
  if (tasks_.empty()) return nullptr;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace hotrow
