// Work for one device, from the moment it is queued until its `done` is called.

#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "engine/batching/sub_request.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"

namespace hotrow {

struct QueuedRequest {
  // Why the job should not run any further, or OK.
  absl::Status Check(TimePoint now) const { return status.ok() ? context.Check(now) : status; }

  // Keeps a piece's results, which are at `offset` in a batch's output. Different pieces may be
  // stored at the same time.
  void Store(size_t sub_request, const BatchResult& result, size_t offset);

  // Calls `done`. No piece may be running.
  void Finish(TimePoint now);

  const DeviceTables* device = nullptr;  // Its version is pinned by `done`.
  RequestContext context;
  LookupExecutor::Done done;
  size_t tensors = 0;
  std::vector<SubRequest> sub_requests;
  Leases outputs = Leases(sub_requests.size());

  // The batcher's lock guards the rest.
  absl::Status status;
  std::optional<TimePoint> started;
  Duration fetch_time{};  // Summed over its batches, which may have overlapped.
  size_t next_sub_request = 0;
  size_t holders = 1;  // The queue, and each batch with a piece. The last finishes the job.
};

}  // namespace hotrow
