#include "base/threads/priority.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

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

// A thread that has only just run cannot interrupt in that way, and waits for the slice to end. On
// a core that is busy scoring, that is the usual case for the thread that reads requests.
constexpr uint64_t kShortSliceNanoseconds = 400'000;

constexpr std::array kNiceness = {0, 10, 10, 10, 19};  // In the order of Priority.

// Yields the core, but for no longer in all than it has had it. On a busy core, a thread that
// always yielded would hardly run.
class Yielder {
 public:
  void Yield() {
    constexpr auto kInterval = std::chrono::microseconds(30);
    constexpr auto kMostCredit = std::chrono::milliseconds(10);
    const auto now = Clock::now();
    if (now - resumed_ < kInterval || credit_ + (now - resumed_) < Clock::duration::zero()) return;
    sched_yield();
    credit_ = std::min<Clock::duration>(credit_ + (now - resumed_), kMostCredit);
    resumed_ = Clock::now();
    credit_ -= resumed_ - now;
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point resumed_;
  Clock::duration credit_{};  // The time worked, less the time given away.
};

thread_local std::optional<Yielder> yielder;

}  // namespace

void LowerPriority(Priority priority) {
  const SchedulingAttributes attributes{
      .nice =
          std::max(getpriority(PRIO_PROCESS, gettid()), kNiceness[static_cast<size_t>(priority)]),
      .runtime = priority == Priority::kScoring || priority == Priority::kQueries
                     ? kShortSliceNanoseconds
                     : kLongSliceNanoseconds};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  yielder = priority == Priority::kUpdates ? std::optional(Yielder()) : std::nullopt;
}

void GiveWay() {
  if (yielder) yielder->Yield();
}

}  // namespace hotrow
