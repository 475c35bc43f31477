// The backend for any GPU that has a Runtime.
//
// A batch is staged on its caller's thread, and its end is awaited on one of the backend's. Replies
// are sent from the pinned buffers that they are downloaded into. If the GPU reports an error or
// hangs, nothing it holds can be trusted: the batches in flight and all later ones fail.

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
  std::string label;  // Such as "cuda:0".
  gpu::MemoryKind mapped_kind = gpu::MemoryKind::kRegistered;

  // For each batch in flight: enough for the default caps on a batch. They grow if need be.
  size_t input_size = 4 * kMiB;
  size_t output_size = 16 * kMiB;

  size_t buffer_pool_size = 256 * kMiB;  // Of pinned memory for replies.

  // A GPU that takes this long over a batch has hung. The largest legal one takes a few seconds.
  Duration batch_timeout = std::chrono::seconds(60);
  Clock* clock = &SystemClock();
};

absl::StatusOr<std::unique_ptr<Backend>> NewGpuBackend(std::shared_ptr<gpu::Runtime> runtime,
                                                       const GpuBackendOptions& options);

}  // namespace hotrow
