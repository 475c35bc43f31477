// Turns a request's ids into row numbers that are known to be in range, since kernels check none.
// The ids of a keyed table stay keys, until the batch that looks them up.

#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "engine/model/model_version.h"
#include "engine/request/request_plan.h"

namespace hotrow {

// The counts behind one table's metrics.
struct IdCounters {
  std::atomic<uint64_t> ids = 0;          // Ids in requests that were accepted.
  std::atomic<uint64_t> unknown_ids = 0;  // Ids outside the table, refused or not.
};

// Whether every id is either padding or less than `rows`.
bool AllKnown(std::span<const int64_t> ids, uint64_t rows);

// Applies each table's id map, padding and `unknown_ids`. Ids that need no change are not copied,
// and a feature that has the same bag in every row is cut down to one. The copies' memory is
// reserved first, and added to `context`.
// `counters` has one entry per table, or is empty if these ids have been counted before.
absl::Status ResolveIds(RequestPlan& plan, const ModelVersion& version,
                        std::span<IdCounters* const> counters, RequestContext& context);

}  // namespace hotrow
