// The CPU backend. It keeps tables in RAM on huge pages, or reads them from their files, and pools
// them with SIMD kernels. Thread-safe.
//
// Waking a thread takes about as long as a small request does, so a small batch runs on the
// caller's thread if the caller allows it. A larger batch is split into tasks, which the caller and
// the backend's worker threads share. A very large batch, or one that may wait for a disk, runs
// only on the workers, so that the caller is never blocked for long.
//
// The workers start when the backend is created. If any cache reads its misses with pread, the
// backend also has one pool of reader threads, which a worker starts on first use.

#pragma once

#include <cstddef>
#include <memory>

#include "backends/backend.h"
#include "base/units.h"

namespace hotrow {

// Costs are in bytes of memory touched. A core processes about 5 MB in a millisecond.
struct CpuBackendOptions {
  size_t threads = 1;
  size_t task_cost = 128 * kKiB;
  size_t max_inline_cost = 16 * kMiB;
  size_t spill_size = 64 * kMiB;  // The most memory for one batch's cache misses that get no slot.
};

std::unique_ptr<Backend> NewCpuBackend(const CpuBackendOptions& options);

}  // namespace hotrow
