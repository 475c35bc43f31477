// Gives the heap's free pages back to the kernel whenever the process has grown, until it is
// destroyed. glibc keeps a heap for each thread, and each stays as large as it has ever been. So
// without this, the memory that a limit allows once could be held once for every thread.

#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <memory>
#include <string_view>

#include "base/clock.h"
#include "base/system/file.h"
#include "base/system/heap.h"

namespace hotrow {

class HeapTrimmer {
 public:
  HeapTrimmer() { alarm_->RingBy(SystemClock().Now()); }

 private:
  // With less, a busy server would spend its time faulting the same pages in again.
  static constexpr size_t kGrowthBytes = 32 * kMiB;
  static constexpr Duration kInterval = std::chrono::milliseconds(50);

  TimePoint Trim() {
    const size_t resident = ResidentBytes();
    least_bytes_ = std::min(least_bytes_, resident);
    if (resident > least_bytes_ + kGrowthBytes) {
      TrimHeap();
      least_bytes_ = ResidentBytes();
    }
    return SystemClock().Now() + kInterval;
  }

  size_t ResidentBytes() const {
    std::array<char, 128> text{};
    if (pread(statm_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
    const std::string_view all = text.data();
    const std::string_view rest = all.substr(all.find(' ') + 1);  // The second number is wanted.
    return ParseNumber<size_t>(rest.substr(0, rest.find(' '))).value_or(0) * getpagesize();
  }

  const Descriptor statm_{open("/proc/self/statm", O_RDONLY | O_CLOEXEC)};
  size_t least_bytes_ = ResidentBytes();  // Since the last trim.
  const std::unique_ptr<Alarm> alarm_ = SystemClock().NewAlarm([this] { return Trim(); });
};

}  // namespace hotrow
