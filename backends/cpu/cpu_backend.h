// The built-in backend: tables in RAM on huge pages or in their files, pooled by SIMD kernels.
//
// Waking a thread takes about as long as a small request does, so a small batch runs on its
// caller's thread. A larger one is cut into tasks, which the caller and the backend's threads take
// in turn. A very large one, or one that may wait for a disk, is left to those threads, so that
// callers are never held up for long.

#pragma once

#include <cstddef>
#include <memory>

#include "backends/backend.h"
#include "base/units.h"

namespace hotrow {

// Costs are in bytes of memory touched; a core gets through about 5 MB in a millisecond.
struct CpuBackendOptions {
  size_t threads = 1;
  size_t task_cost = 512 * kKiB;
  size_t max_inline_cost = 16 * kMiB;
  size_t buffer_pool_size = 256 * kMiB;
  size_t spill_size = 64 * kMiB;  // For the cache misses of one batch that get no slot.
};

std::unique_ptr<Backend> NewCpuBackend(const CpuBackendOptions& options);

}  // namespace hotrow
