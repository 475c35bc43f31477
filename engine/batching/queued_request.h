// A request's lookups on one device, from the moment they are queued until `done` is called.

#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "engine/batching/long_bags.h"
#include "engine/batching/sub_request.h"
#include "engine/model/model_version.h"
#include "engine/request/lookup_executor.h"

namespace hotrow {

struct QueuedRequest {
  // Fails if the request has failed, has expired or has been cancelled, and so should run no
  // further.
  absl::Status Check(TimePoint now) const { return status.ok() ? context.Check(now) : status; }

  // Cuts the plan into sub-requests that fit in `largest`. Call it once, before the request is
  // queued.
  absl::Status Cut(const BatchSize& largest);

  // Completes the output, and calls `done`. No sub-request may be running.
  void Finish(TimePoint now);

  const DeviceTables* device = nullptr;  // `done` keeps its version alive.
  RequestContext context;
  LookupExecutor::Done done;
  LookupPlan plan;

  // Cut() sets these.
  BatchSize cap;  // The largest batch that it may be in.
  SubRequests sub_requests;
  LongBags long_bags;
  MemoryBudget::Reservation long_bags_reservation;
  bool batch_runs_copies = false;  // Otherwise they wait for every sub-request, until Finish().

  // The batcher's mutex guards the rest, until `holders` is zero.
  absl::Status status;
  std::vector<UnknownKeys> unknown_keys;
  std::optional<TimePoint> started;
  Duration fetch_time{};        // Summed over its batches, which may have overlapped.
  size_t next_sub_request = 0;  // The first that no batch has taken.
  size_t holders = 1;           // Counts the queue, and each running batch that has a sub-request.
};

}  // namespace hotrow
