// Keeps background work out of the way of the threads that serve requests.

#pragma once

#include <cstdint>

namespace hotrow {

// The values are niceness.
enum class Priority : uint8_t {
  // These get a fair share of a busy core, but give way to a thread that wakes.
  kUpdates = 0,
  kScoring = 0,

  // About a tenth of a busy core. With less, the thread might hold one of the allocator's or the
  // kernel's locks for long.
  kLoading = 10,

  kFolding = 19,
};

// Gives the calling thread, and any that it starts, that share of the CPU at most, and lets other
// threads interrupt it as soon as they wake. It cannot be undone.
void LowerPriority(Priority priority);

}  // namespace hotrow
