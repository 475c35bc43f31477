#include "base/threads/thread_pool.h"

#include <algorithm>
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
  size_t wakes = 0;
  {
    const MutexLock lock(mutex_);
    if (!stopping_) StartThreads();
    if (threads_.empty()) return false;
    tasks_.push_back(std::move(task));
    if (waking_ == 0) wakes = PlanWakes(1);
  }
  Wake(wakes);
  return true;
}

size_t ThreadPool::PlanWakes(size_t most) {
  const size_t wanted = std::min({waking_ + most, tasks_.size(), idle_});
  return wanted > waking_ ? wanted - std::exchange(waking_, wanted) : 0;
}

void ThreadPool::Wake(size_t threads) {
  for (size_t i = 0; i < threads; ++i) changed_.NotifyOne();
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
  Task task;
  size_t wakes = 0;
  {
    const MutexLock lock(mutex_);
    while (!stopping_ && tasks_.empty()) {
      ++idle_;
      changed_.Wait(mutex_);
      --idle_;
      if (waking_ > 0) --waking_;
    }
    if (tasks_.empty()) return nullptr;
    task = std::move(tasks_.front());
    tasks_.pop_front();
    wakes = PlanWakes(2);
  }
  Wake(wakes);
  return task;
}

}  // namespace hotrow
