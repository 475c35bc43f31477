// How reloading the config has gone, for metrics. Thread-safe.

#pragma once

#include <atomic>
#include <cstdint>

namespace hotrow {

struct ConfigStatus {
  std::atomic<uint64_t> applied = 0;
  std::atomic<uint64_t> refused = 0;
  std::atomic<bool> is_refused = false;      // The file holds a config that has been refused.
  std::atomic<bool> restart_needed = false;  // The applied config changes keys that need a restart.
};

}  // namespace hotrow
