#include "base/threads/priority.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace hotrow {
namespace {

// The kernel's `struct sched_attr`, which glibc declares only from version 2.41.
struct SchedulingAttributes {
  uint32_t size = sizeof(SchedulingAttributes);
  uint32_t policy = SCHED_OTHER;
  uint64_t flags = 0;
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t runtime = 0;
  uint64_t deadline = 0;
  uint64_t period = 0;
};

// From Linux 6.12, a thread that wakes interrupts one whose time slice is longer than its own,
// which is 3 ms at most. Earlier kernels ignore this.
constexpr uint64_t kLongSliceNanoseconds = 4'000'000;

}  // namespace

void LowerPriority(Priority priority) {
  const SchedulingAttributes attributes{
      .nice = std::max(getpriority(PRIO_PROCESS, gettid()), static_cast<int>(priority)),
      .runtime = kLongSliceNanoseconds};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace hotrow
