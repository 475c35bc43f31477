// Keeps slow work out of the way of the threads that read requests and do lookups.

#pragma once

#include <cstdint>

namespace hotrow {

enum class Priority : uint8_t {
  kUpdates,  // A fair share of a busy core.

  // About a tenth of a busy core. With more, a lookup would often wait for the kernel's next tick.
  kScoring,

  kQueries,  // The same, for the calls and scrapes that ask about the server.

  // Also about a tenth. With less, the thread might hold one of the allocator's or the kernel's
  // locks for long.
  kLoading,

  kFolding,  // The least that there is.
};

// Gives the calling thread, and any that it starts, that share of the CPU at most, and lets other
// threads interrupt it as soon as they wake. It cannot be undone.
void LowerPriority(Priority priority);

// On a thread that has Priority::kUpdates, lets a thread that is waiting for its core run first.
// The kernel may otherwise leave that one waiting for some milliseconds, if it has only just run.
// Long loops call this every few tens of microseconds, but never while requests are waiting for
// them.
void GiveWay();

}  // namespace hotrow
