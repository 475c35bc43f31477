// A request's lookups on one device, from the moment they are queued until `done` is called.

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
  // Fails if the request has failed, has expired or has been cancelled, and so should run no
  // further.
  absl::Status Check(TimePoint now) const { return status.ok() ? context.Check(now) : status; }

  // Keeps the results of a sub-request, which are at `offset` in a batch's output. Different
  // sub-requests may be stored from different threads at the same time.
  void Store(size_t sub_request, const BatchResult& result, size_t offset);

  // Calls `done`. No sub-request may be running.
  void Finish(TimePoint now);

  const DeviceTables* device = nullptr;  // `done` keeps its version alive.
  RequestContext context;
  LookupExecutor::Done done;
  size_t tensors = 0;
  std::vector<SubRequest> sub_requests;
  Leases outputs = Leases(sub_requests.size());

  // The batcher's mutex guards the rest, until `holders` is zero.
  absl::Status status;
  std::optional<TimePoint> started;
  Duration fetch_time{};        // Summed over its batches, which may have overlapped.
  size_t next_sub_request = 0;  // The first that no batch has taken.
  size_t holders = 1;           // Counts the queue, and each running batch that has a sub-request.
};

}  // namespace hotrow
