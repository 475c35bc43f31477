// A planted fault. scripts/lint fails unless the lock analysis reports it. It is in no build.

#include "base/threads/mutex.h"

class Counter {
 public:
  void Increment() { ++count_; }

 private:
  hotrow::Mutex mutex_;
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
};
