// The backend for any GPU that has a Runtime. Thread-safe.
//
// A batch is staged and submitted on the caller's thread. One of the backend's threads waits for it
// to finish, and calls `done`. If the GPU reports an error or hangs, its memory cannot be trusted,
// so the batches in flight and all later ones fail.

#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/backend.h"
#include "backends/gpu/runtime.h"
#include "base/clock.h"
#include "base/units.h"

namespace hotrow {

struct GpuBackendOptions {
  // The two halves of the device's name, such as "cuda" and 0.
  std::string platform;
  int ordinal = 0;

  gpu::MemoryKind mapped_kind = gpu::MemoryKind::kRegistered;

  // The initial buffer sizes for each batch in flight. They are enough for the default limits on a
  // batch, and grow if a batch needs more.
  size_t input_size = 4 * kMiB;
  size_t output_size = 16 * kMiB;

  // The size of the pool of pinned buffers for downloads, and of that for outputs on the GPU.
  size_t buffer_pool_size = 256 * kMiB;

  // The GPU is considered hung if a batch takes this long. The largest legal batch takes a few
  // seconds.
  Duration batch_timeout = std::chrono::seconds(60);
  Clock* clock = &SystemClock();
};

absl::StatusOr<std::unique_ptr<Backend>> NewGpuBackend(std::shared_ptr<gpu::Runtime> runtime,
                                                       const GpuBackendOptions& options);

}  // namespace hotrow
